// Package requests tests the request path of the built binary in front of real
// servers: limits, order, framing, failing nodes, TLS and shutdown. Each test
// runs on both transports, and for both protocols where it applies. Meanwhile
// a bystander keeps using node c, and fails the test if it ever sees an error.
//
// The flag -all gives the tests of volume their full size, which takes minutes.
package requests
