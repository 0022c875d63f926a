// Package users tests that each of a pool's users can do and see what its rules allow,
// and nothing else, on every path through the built proxy.
package users
