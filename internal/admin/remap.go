package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/plan"
	"ringproxy/internal/tools/remap"
	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// remapKeys measures a share to about a tenth of a percent.
	remapKeys    = 200_000
	remapSamples = 200
	longestName  = 255
)

// remap needs no leader and asks no node.
func (s *Server) remap(r *http.Request) (any, error) {
	q, err := body[api.Remap](r)
	if err != nil {
		return nil, err
	}
	t, err := s.served()
	if err != nil {
		return nil, err
	}
	pool, err := plan.Pool(t, q.Pool)
	if err != nil {
		return nil, refuse(api.NotFound, "%v", err)
	}
	nodes, err := remapNodes(pool, q)
	if err != nil {
		return nil, err
	}
	shown, follow, err := keysToFollow(q.Keys)
	if err != nil {
		return nil, err
	}
	s.remapping.Lock()
	defer s.remapping.Unlock()
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	report, err := remap.Measure(pool, nodes, remap.Generated(remapKeys), follow...)
	if err != nil {
		return nil, err
	}
	return api.RemapReport{Remapping: *report, Version: t.Version, Followed: shown}, nil
}

func remapNodes(pool *router.Pool, q api.Remap) ([]router.Node, error) {
	switch {
	case pool.Protocol == router.RedisCluster:
		return nil, refuse(api.Refused, "the keys of pool %s are placed by its Redis Cluster", pool.Name)
	case (q.Add == "") == (q.Remove == ""):
		return nil, refuse(api.Invalid, `name one node, in "add" or in "remove"`)
	case len(q.Add) > longestName:
		return nil, refuse(api.Invalid, "the name is over %d bytes", longestName)
	case q.Weight < 0 || q.Weight > ring.MaxWeight:
		return nil, refuse(api.Invalid, "the weight is %d; use 1 to %d", q.Weight, ring.MaxWeight)
	case q.Add != "":
		return remap.Edit(pool, []string{q.Add}, nil, cmp.Or(q.Weight, 1))
	}
	return remap.Edit(pool, nil, []string{q.Remove}, 0)
}

func keysToFollow(asked []string) (shown []string, keys [][]byte, err error) {
	if len(asked) > api.MaxRemapKeys {
		return nil, nil, refuse(api.Invalid, "there are %d keys; the limit is %d", len(asked), api.MaxRemapKeys)
	}
	shown = slices.Clone(asked)
	for key := range remap.Generated(remapSamples) {
		shown = append(shown, string(key))
	}
	for _, text := range shown {
		key, err := strconv.Unquote(`"` + text + `"`)
		if err != nil {
			return nil, nil, refuse(api.Invalid, "key %.100q is not escaped as inside a Go string", text)
		}
		keys = append(keys, []byte(key))
	}
	return shown, keys, nil
}
