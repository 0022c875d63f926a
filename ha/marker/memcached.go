package marker

import (
	"errors"
	"fmt"
	"strings"

	"ringproxy/internal/secret"
	"ringproxy/router"
)

// memcached swaps with add and cas, which every release has.
type memcached struct{ *session }

// greet logs in to a server started with an authentication file, which takes
// the credentials as the value of a first set.
func (m memcached) greet(settings *router.Settings) error {
	passwords, err := secret.Resolve(settings.BackendPassword)
	if err != nil || passwords == nil {
		return err
	}
	for _, password := range passwords {
		credentials := settings.BackendUser + " " + password
		request := fmt.Appendf(nil, "set %sauth 0 -1 %d\r\n%s\r\n", router.ReservedPrefix, len(credentials), credentials)
		if reply, err := m.ask(request); err != nil || reply == "STORED" {
			return err
		}
	}
	return errors.New("the server refused the backend password")
}

func (m memcached) read(key string) (reading, error) {
	header, err := m.ask(fmt.Appendf(nil, "gets %s\r\n", key))
	if err != nil || header == "END" {
		return reading{}, err
	}
	fields := strings.Fields(header)
	if len(fields) != 5 || fields[0] != "VALUE" {
		return reading{}, unexpected(header)
	}
	seen, err := m.value()
	if err != nil {
		return reading{}, err
	}
	seen.cas = fields[4]
	return seen, m.expect("END")
}

func (m memcached) swap(key string, seen reading, epoch uint64) (bool, error) {
	value := Format(epoch)
	request := fmt.Appendf(nil, "add %s 0 0 %d\r\n%s\r\n", key, len(value), value)
	if seen.found {
		if seen.cas == "0" {
			return false, errors.New("the server runs with CAS disabled; start memcached without -C")
		}
		request = fmt.Appendf(nil, "cas %s 0 0 %d %s\r\n%s\r\n", key, len(value), seen.cas, value)
	}
	reply, err := m.ask(request)
	switch {
	case err != nil, reply == "NOT_STORED", reply == "EXISTS", reply == "NOT_FOUND":
		return false, err
	case reply != "STORED":
		return false, unexpected(reply)
	}
	return true, nil
}
