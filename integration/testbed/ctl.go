package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Result is the outcome of a command that has ended.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// Code is -1 if the command could not start or was killed.
	Code int
}

func (r Result) String() string {
	return fmt.Sprintf("%s: exit code %d\n%s%s", strings.Join(r.Args, " "), r.Code, r.Stdout, r.Stderr)
}

// Must returns the standard output of a command that had to succeed.
func (r Result) Must(t T) string {
	t.Helper()
	if r.Code != 0 {
		t.Fatalf("%v", r)
	}
	return r.Stdout
}

// Exec runs a command on h to its end, for ten times Patience at most. Any
// goroutine may call it.
func (h Host) Exec(t T, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 10*Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := h.command(ctx, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := startChild(cmd); err != nil {
		return Result{Args: args, Stderr: err.Error(), Code: -1}
	}
	_ = cmd.Wait() // the outcome is in cmd.ProcessState
	reportCrash(t, args[0], stderr.String())
	return Result{Args: args, Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Ctl runs proxyctl with exactly these arguments.
func Ctl(t T, args ...string) Result {
	t.Helper()
	return Host{}.Ctl(t, args...)
}

// Ctl runs proxyctl on h. Any goroutine may call it.
func (h Host) Ctl(t T, args ...string) Result {
	t.Helper()
	build := builds["proxyctl"]
	if slices.Contains(args, "status") { // which tests poll, and which takes thrice as long to start with the detector
		build = buildCtlWithoutRace
	}
	path, err := build()
	if err != nil {
		t.Errorf("%v", err)
	}
	return h.Exec(t, slices.Concat([]string{path}, args)...)
}

func ctlFlags(addr, secretFile string) []string {
	if secretFile == "" {
		return []string{"--addr", addr}
	}
	return []string{"--addr", addr, "--secret-file", secretFile}
}

// Status is the documented core of `proxyctl --json status`.
type Status struct {
	Version uint64 `json:"version"`
	Leader  string `json:"leader"`
	Proxies []struct {
		ID    string `json:"id"`
		Voter bool   `json:"voter"`
	} `json:"proxies"`
	Pools []struct {
		Name         string       `json:"name"`
		Distribution string       `json:"distribution"`
		Nodes        []NodeStatus `json:"nodes"`
		Move         *struct {
			Step string `json:"step"`
		} `json:"move"`
	} `json:"pools"`
	Problems []Problem `json:"problems"`
}

// Problem is one problem in a Status.
type Problem struct {
	Kind    string `json:"kind"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// ProblemsOf returns the problems of one kind, such as "keys-lost".
func (s Status) ProblemsOf(kind string) []Problem {
	return slices.DeleteFunc(slices.Clone(s.Problems), func(p Problem) bool { return p.Kind != kind })
}

// NodeStatus is one node in a Status.
type NodeStatus struct {
	Name string `json:"name"`
	Addr string `json:"addr"`
	Up   bool   `json:"up"`

	Ejected  bool     `json:"ejected"`
	Replicas []string `json:"replicas"`
	InSync   []string `json:"in_sync"`
	SetAside []string `json:"set_aside"`
}

// Node returns a pool's node, or the zero value if there is none of that name.
func (s Status) Node(pool, name string) NodeStatus {
	for _, p := range s.Pools {
		for _, node := range p.Nodes {
			if p.Name == pool && node.Name == name {
				return node
			}
		}
	}
	return NodeStatus{}
}

// Voters counts the proxies that vote.
func (s Status) Voters() (n int) {
	for _, p := range s.Proxies {
		if p.Voter {
			n++
		}
	}
	return n
}

func parseStatus(r Result) (status Status, err error) {
	if r.Code != 0 {
		return status, errors.New(r.String())
	}
	err = json.Unmarshal([]byte(r.Stdout), &status)
	return status, err
}
