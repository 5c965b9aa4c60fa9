package observe

import (
	"context"
	"net/http"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/page"
)

// Handler returns the page of "troupe web" for all the nodes in the namespace of sys: who waits for
// whom, the ranks by state, communicators, traffic, and pools with their mailboxes.
//
// The page is read-only, loads nothing from elsewhere, and works at any path. The nodes are asked only
// while somebody has it in sight. It shows names, keys, host names and source lines to whoever can reach
// it, so guard it as you would net/http/pprof.
func Handler(sys *actor.System) http.Handler {
	client := inspect.NewClient(sys.Bus(), inspect.DefaultPatience)
	return page.Handler(page.Config{Client: func(context.Context) (*inspect.Client, error) { return client, nil }})
}
