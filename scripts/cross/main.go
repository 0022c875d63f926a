// Cross type-checks the programs and all that they import for each OS/ARCH on
// its command line, which takes a tenth of the time of compiling them. It exits
// with 1 if any file has an error.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	for _, target := range os.Args[1:] {
		fmt.Println("Checking", target)
		system, arch, _ := strings.Cut(target, "/")
		programs, err := packages.Load(&packages.Config{
			Mode: packages.LoadAllSyntax,
			Env:  append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
		}, "./cmd/...")
		if err != nil {
			log.Fatal(err)
		}
		if packages.PrintErrors(programs) > 0 {
			os.Exit(1)
		}
	}
}
