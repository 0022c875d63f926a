// Proxyctl inspects and changes a ringproxy cluster, and checks topology files
// and key placement offline. Results go to stdout, progress and errors to
// stderr. It exits with 0 when done, 1 on failure and 2 on bad usage.
package main

import (
	"os"

	"ringproxy/internal/cli"
)

func main() { os.Exit(cli.Main(newRoot())) }
