package router

import (
	"fmt"
	"slices"

	"ringproxy/router/acl"
)

// DefaultUser is who a client is if it gives only the pool's password, or none is asked of it.
const DefaultUser = "default"

// User is one entry of a pool's `users`.
type User struct {
	Name string `json:"name"`
	// Password has the forms of Settings.Password. DefaultUser has that one, and none of its own.
	Password string `json:"password,omitempty"`
	// ACL is in the syntax of package acl.
	ACL string `json:"acl"`
	// Rate is how many requests a second each proxy serves to all of the user's clients, or 0 for any number.
	Rate int `json:"rate,omitempty"`
}

// Account is a user that a client can be, compiled. The Password of DefaultUser is the pool's.
type Account struct {
	User
	Rules *acl.Rules
}

// Accounts returns the listed users, and DefaultUser with every right if it is not listed. A pool
// with users has that one only if it also has a password.
func (s *Settings) Accounts() ([]*Account, error) {
	users := s.Users
	listed := slices.ContainsFunc(users, func(u User) bool { return u.Name == DefaultUser })
	var accounts []*Account
	if !listed && (len(users) == 0 || s.Password != "") {
		accounts = append(accounts, &Account{User{Name: DefaultUser, Password: s.Password, ACL: acl.Everything.String()}, acl.Everything})
	}
	for _, user := range users {
		rules, err := acl.Parse(user.ACL)
		if err != nil {
			return nil, fmt.Errorf("the acl of user %q: %w", user.Name, err)
		}
		if user.Name == DefaultUser {
			user.Password = s.Password
		}
		accounts = append(accounts, &Account{user, rules})
	}
	return accounts, nil
}

// compileAccounts keeps each Account of earlier routes whose user has not changed, so
// that one comparison of pointers shows whether a client's rights have.
func (r *Routes) compileAccounts(previous *Routes) (err error) {
	if previous != nil && previous.Pool.Password == r.Pool.Password && slices.Equal(previous.Pool.Users, r.Pool.Users) {
		r.Accounts, r.accountByName, r.Anonymous = previous.Accounts, previous.accountByName, previous.Anonymous
		return nil
	}
	if r.Accounts, err = r.Pool.Accounts(); err != nil {
		return err
	}
	r.accountByName = make(map[string]*Account, len(r.Accounts))
	for i, account := range r.Accounts {
		if previous != nil {
			if earlier := previous.Account(account.Name); earlier != nil && earlier.User == account.User {
				r.Accounts[i] = earlier
			}
		}
		r.accountByName[account.Name] = r.Accounts[i]
	}
	if account := r.Account(DefaultUser); account != nil && account.Password == "" {
		r.Anonymous = account
	}
	return nil
}

// Account returns the account of that name, or nil.
func (r *Routes) Account(name string) *Account { return r.accountByName[name] }
