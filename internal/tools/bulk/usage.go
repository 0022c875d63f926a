package bulk

import (
	"context"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// Usage passes visit what each node reports of itself. A node that fails gets a part with
// no Usage, and it is for the listing that follows to say why.
func (k Keys) Usage(ctx context.Context, visit func(api.Items) error) error {
	routes := k.Routes()
	if routes == nil {
		return nil
	}
	return eachNode(ctx, routes, func(node int) error {
		part := api.Items{Progress: api.Progress{Node: routes.Pool.Nodes[node].Name}, Usage: k.usageOf(ctx, routes, node)}
		if part.Usage != nil {
			part.Total = part.Usage.Keys
		}
		return visit(part)
	})
}

func (k Keys) usageOf(ctx context.Context, routes *router.Routes, node int) *api.Usage {
	server, err := dial(ctx, routes, node)
	if err != nil {
		return nil
	}
	defer server.Close()
	counts, err := server.Count()
	if err != nil {
		return nil
	}
	memory, err := server.Memory()
	if err != nil {
		return nil
	}
	usage := &api.Usage{Keys: counts[k.Database], Bytes: memory.Data}
	for database, keys := range counts {
		if database != k.Database {
			usage.OtherKeys += keys
		}
	}
	return usage
}
