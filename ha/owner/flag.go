package owner

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"ringproxy/ha"
	"ringproxy/router"
)

// Anyone is the value of a plain --take-over. It stands for whichever owners
// the proxy finds the first time that it starts with it.
const Anyone = "any"

const takeOverMethod = "owner/v1/take-over"

// takeOverRequest is what --take-over asks of the leader.
type takeOverRequest struct {
	Consents []consent `json:"consents"`
	// FlagUser is the installation that has now used its plain --take-over.
	FlagUser string `json:"flag_user,omitempty"`
}

func (s *Service) anyone() bool { return slices.Contains(s.config.TakeOver, Anyone) }

// installation names a proxy's id and directory together, as a unit file does.
// It outlasts the directory's contents.
func (s *Service) installation() string {
	dir, _ := filepath.Abs(s.config.DataDir)
	sum := sha256.Sum256([]byte(s.cluster.ID() + "\x00" + dir))
	return fmt.Sprintf("%x", sum[:8])
}

// flagCovers reports whether --take-over agrees to replacing an owner. A plain
// one that this proxy has started with before was left there, and is no consent.
func (s *Service) flagCovers(c *claim, usedBy []string) bool {
	return slices.Contains(s.config.TakeOver, c.consent().name()) || s.anyone() && !slices.Contains(usedBy, s.installation())
}

// ObeyFlag carries out --take-over on a proxy that has started. It returns when
// a leader has the request, or ctx ends.
func (s *Service) ObeyFlag(ctx context.Context) {
	if len(s.config.TakeOver) == 0 || s.config.DataDir == "" {
		return
	}
	table, changed := s.cluster.Watch()
	for ; table.Topology.Format < router.FormatStamps; table, changed = s.cluster.Watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
	t := &table.Topology
	var request takeOverRequest
	if s.anyone() {
		request.FlagUser = s.installation()
	}
	book := ledgerOf(t)
	readings, _ := survey(ctx, t.Pools, everywhere)
	for _, c := range claimsIn(readings, t.Pools) {
		other := c.Cluster != t.Cluster || c.Version > t.Version && c.differs
		if other && !c.among(book.tenures()) && s.flagCovers(c, slices.Concat(book.FlagUsedBy, c.FlagUsedBy)) {
			s.log.Warn("taking the servers over, as --take-over asks", "pool", c.pool.Name, "from", c.owner())
			request.Consents = append(request.Consents, c.consent())
		}
	}
	if request.Consents == nil {
		s.log.Info("--take-over has nothing left to do, and can be dropped")
	}
	for ctx.Err() == nil && s.cluster.Forward(ctx, takeOverMethod, request, nil) != nil {
		pause(ctx, router.OwnerRefresh)
	}
}

func (s *Service) answerTakeOver(ctx context.Context, leader ha.Leader, decode func(any) error) (any, error) {
	var request takeOverRequest
	if err := decode(&request); err != nil {
		return nil, err
	}
	return nil, amend(ctx, leader, func(book *ledger) {
		for _, agreed := range request.Consents {
			book.add(agreed)
		}
		if request.FlagUser != "" {
			book.useFlag(request.FlagUser)
		}
	})
}
