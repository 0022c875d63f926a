// Bench measures the built binaries against real servers, and prints each
// figure beside its target. It needs Linux and two cores with nothing else to do.
//
//	go run ./integration/bench                    every suite
//	go run ./integration/bench -cases redis/pipeline -rivals twemproxy -rounds 3 requests
//
// A wrong reply or a failed step ends it with exit code 1.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"ringproxy/integration/testbed"
)

type suite struct {
	name, about string
	run         func(testbed.T, options)
}

var suites = []suite{
	{"requests", "CPU per request, throughput, latency and memory, against Twemproxy and the release", requestsSuite},
	{"tls", "TLS to clients and to nodes on established connections, against our own plain path", tlsSuite},
	{"variants", "other dialects, more workers and larger requests, against our own plain path", variantsSuite},
	{"counting", "what counting by command and client costs a pipeline, and what proxyctl tail does", countingSuite},
	{"users", "what users cost a request, and what a client held to its rate costs the others", usersSuite},
	{"tail", "latency at a fixed offered rate, against Twemproxy and the release", tailSuite},
	{"idle", "memory per idle client and CPU at rest, against Twemproxy", idleSuite},
	{"failover", "how long a node's keys are unwritable after a fault; needs root", failoverSuite},
	{"vip", "how long the virtual address is unserved after a fault; needs root", vipSuite},
	{"near", "the requests that one hot key costs its node, with and without a near cache", nearSuite},
	{"sync", "the cost of replication: sync", syncSuite},
	{"cross", "transactions and LMOVE across nodes, and what they cost plain requests", crossSuite},
	{"bullmq", "BullMQ's jobs a second, with and without a together rule", bullmqSuite},
	{"moves", "copy rate, longest pause and memory while keys move", movesSuite},
	{"ring", "the wait of clients while a ring of 1,000 nodes changes", ringSuite},
}

// options are the flags, which all suites share.
type options struct {
	cases    *regexp.Regexp
	rivals   []string
	baseline string
	rounds   int
	duration time.Duration
	alone    bool
	verbose  bool
}

// wants reports whether the case of that name was asked for.
func (o options) wants(name string) bool { return o.cases.MatchString(name) }

func main() {
	o := options{cases: regexp.MustCompile(""), rivals: []string{twemproxy, release}}
	flag.Func("cases", "run only the cases whose name matches this `regexp`", func(text string) (err error) {
		o.cases, err = regexp.Compile(text)
		return err
	})
	flag.Func("rivals", "the `list` of proxies that requests and tail run beside ours, of twemproxy, release and low-latency; "+
		"it may be empty (default twemproxy,release)", func(text string) error {
		o.rivals = strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
		for _, name := range o.rivals {
			if !slices.Contains(rivalNames, name) {
				return fmt.Errorf("no rival is named %q", name)
			}
		}
		return nil
	})
	flag.StringVar(&o.baseline, "baseline", "", "a `commit` with which cross also compares the CPU of plain requests")
	flag.IntVar(&o.rounds, "rounds", 7, "how many times to measure each case")
	flag.DurationVar(&o.duration, "duration", time.Second, "how long each proxy is under load in a round")
	flag.BoolVar(&o.alone, "alone", false, "measure a proxy that stands alone, not the leader of a cluster of three")
	flag.BoolVar(&o.verbose, "v", false, "print each round, and the process ids to profile")
	flag.Usage = usage
	flag.Parse()
	if o.rounds < 1 || o.duration <= 0 {
		badUsage("-rounds and -duration must be above zero")
	}
	for _, s := range chosenSuites(flag.Args()) {
		fmt.Printf("\n== %s: %s\n", s.name, s.about)
		if err := testbed.Run(func(t testbed.T) { s.run(t, o) }); err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", s.name, err)
			os.Exit(1)
		}
	}
}

func chosenSuites(names []string) (chosen []suite) {
	if len(names) == 0 {
		return suites
	}
	for _, name := range names {
		i := slices.IndexFunc(suites, func(s suite) bool { return s.name == name })
		if i < 0 {
			badUsage(fmt.Sprintf("no suite is named %q", name))
		}
		chosen = append(chosen, suites[i])
	}
	return chosen
}

func usage() {
	fmt.Fprint(os.Stderr, "usage: bench [FLAG]... [SUITE]...\n\nSuites (default: all):\n")
	for _, s := range suites {
		fmt.Fprintf(os.Stderr, "  %-10s%s\n", s.name, s.about)
	}
	fmt.Fprint(os.Stderr, "\nFlags:\n")
	flag.PrintDefaults()
}

func badUsage(problem string) {
	fmt.Fprintln(os.Stderr, "bench:", problem)
	usage()
	os.Exit(2)
}
