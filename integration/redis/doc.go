// Package redis tests that Redis clients cannot tell the built proxy from a
// lone Redis, also while keys move and nodes fail.
package redis
