package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"ringproxy/ha"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// operatorFields are the fields of a topology and of its pools that an operator may
// change. All others need an admin, so a new setting does until it is listed here.
var operatorFields = []string{
	"Version", "Records", "Limits", "Pools",
	"Placement", "Rules", "Epoch", "LockRound", "Move", "LastMove", "ReplicationUnstated", "CrossNodeUnstated",
	"Timeout", "TimeoutUnstated", "Rehash", "FailureLimit", "RetryTimeout", "FailedReadsMiss",
	"SyncReplication", "PromoteAny", "ReadFromReplicas", "RefuseCrossNodeMulti", "AtomicCrossNode", "SplitChosen",
	"HashLongKeys", "NearCacheMemory", "NearCacheEviction", "RecentKeys",
}

// needsAdmin refuses to go from one topology to another if that changes who may get in,
// what they reach, or which files and passwords the proxies use.
func needsAdmin(live, next *router.Topology) error {
	deny := func(format string, args ...any) error {
		return refuse(api.Forbidden, "it needs the role admin to %s", fmt.Sprintf(format, args...))
	}
	if field := guardedDifference(reflect.ValueOf(*live), reflect.ValueOf(*next)); field != "" {
		return deny("change %s", field)
	}
	gone := map[string]bool{}
	for _, pool := range live.Pools {
		gone[pool.Name] = true
	}
	for _, pool := range next.Pools {
		old := live.Pool(pool.Name)
		if old == nil {
			return deny("add pool %s", pool.Name)
		} else if field := guardedDifference(reflect.ValueOf(*old), reflect.ValueOf(pool)); field != "" {
			return deny("change %s of pool %s", field, pool.Name)
		}
		delete(gone, pool.Name)
	}
	if len(gone) > 0 {
		return deny("remove pool %s", slices.Min(slices.Collect(maps.Keys(gone))))
	}
	return nil
}

// guardedDifference returns the JSON name of a field outside operatorFields in which two structs differ.
func guardedDifference(a, b reflect.Value) string {
	for i := range a.NumField() {
		field, x, y := a.Type().Field(i), a.Field(i), b.Field(i)
		switch {
		case slices.Contains(operatorFields, field.Name):
		case field.Anonymous:
			if name := guardedDifference(x, y); name != "" {
				return name
			}
		case x.Kind() == reflect.Slice && x.Len()+y.Len() == 0:
		case !reflect.DeepEqual(x.Interface(), y.Interface()):
			return jsonName(field)
		}
	}
	return ""
}

// limitedChange is a change on its way to the leader, who alone knows what it would alter.
type limitedChange struct {
	api.Change
	// NotAdmin is never set in a cluster with a member of the first release, which has no tokens.
	NotAdmin bool `json:"not_admin,omitempty"`
}

// forwardChange is forward for a change, which it holds to the caller's role. Even a plan
// is, since making one may try a password or a file on a server that the caller names.
func (s *Server) forwardChange(method string, read func(*http.Request) (api.Change, error), f leaderFunc[api.Change, api.Plan]) endpoint {
	readLimited := func(r *http.Request) (limitedChange, error) {
		c, err := read(r)
		return limitedChange{c, callerOf(r).Role != api.Admin}, err
	}
	return forward(s, method, readLimited, func(ctx context.Context, leader ha.Leader, c limitedChange) (api.Plan, error) {
		if !c.NotAdmin {
			return f(ctx, leader, c.Change)
		}
		p, err := s.makePlan(leader, c.Change)
		if err == nil && p.Edit != nil {
			err = needsAdmin(new(leader.Topology()), p.Edit)
		}
		if err == nil && p.TouchesAccess {
			err = refuse(api.Forbidden, "it needs the role admin to change who may get in, or which keys they reach")
		}
		if err != nil {
			return api.Plan{}, err
		}
		return f(ctx, operatorsLeader{leader}, c.Change)
	})
}

// operatorsLeader checks each commit again, since an admin may have changed the topology
// after the plan was checked, and the operator's file would undo that.
type operatorsLeader struct{ ha.Leader }

func (l operatorsLeader) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	return l.Leader.Commit(ctx, func(t *router.Topology) error {
		before := t.Clone()
		if err := change(t); err != nil {
			return err
		}
		return needsAdmin(&before, t)
	})
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
