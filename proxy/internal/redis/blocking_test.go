package redis

import (
	"context"
	"testing"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const wrongType = "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"

// restlessPeer has its routes replaced under each permit, and a slow node that
// refuses everything.
type restlessPeer struct {
	idlePeer
	routes *router.Routes
}

func (p restlessPeer) Routes() (*router.Routes, <-chan struct{}) { return p.routes, nil }
func (p restlessPeer) Leaving() <-chan struct{}                  { return nil }

func (p restlessPeer) Admit(context.Context, wire.Access) (wire.Permit, error) {
	return restlessPermit{routes: p.routes}, nil
}

type restlessPermit struct {
	wire.WriteRecord
	routes *router.Routes
}

func (p restlessPermit) Routes() *router.Routes { return p.routes }
func (p restlessPermit) Executed()              {}
func (p restlessPermit) Release(bool) error     { return nil }

func (p restlessPermit) Superseded() <-chan struct{} {
	superseded := make(chan struct{})
	close(superseded)
	return superseded
}

func (p restlessPermit) Send(...wire.Request) []wire.Result {
	time.Sleep(time.Millisecond)
	return []wire.Result{{Reply: []byte(wrongType)}}
}

func TestAReadThatOutlastsItsRoutesAndItsTimeoutKeepsItsError(t *testing.T) {
	routes := testRoutes(t, router.Settings{})
	codec, _ := newTestSession(routes)
	c := last(codec.NewSession(restlessPeer{routes: routes}), "xread block 1 streams a $")
	if got := string(c.Task(t.Context())); got != wrongType {
		t.Errorf("got %q, want %q", got, wrongType)
	}
}

func (restlessPermit) Down(int) error          { return nil }
func (restlessPermit) Wanted() <-chan struct{} { return nil }
func (restlessPermit) Wrote(wire.Access)       {}
