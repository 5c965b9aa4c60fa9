// Package inventory lists what a namespace stores in JetStream, and removes what no living node uses.
//
// It owns the rules by which a thing counts as unused. It may import the actors, the jobs and the
// layers below them.
package inventory

import (
	"context"
	"time"

	"github.com/troupe/troupe/natsbus"
)

// A State says whether an item may be removed.
type State string

// The states.
const (
	InUse   State = "in use"
	Silent  State = "silent" // nobody has used it lately, but its leases have not run out yet
	Unused  State = "unused"
	Kept    State = "kept" // it is meant to outlast its users
	Removed State = "removed"
)

// An Item is one thing that is stored, such as a pool with its leases.
type Item struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Messages int    `json:"messages"` // in its stream; a set has more than it has keys
	Bytes    int    `json:"bytes"`
	State    State  `json:"state"`
	Detail   string `json:"detail,omitempty"`

	// remove reports false if the item has come back into use.
	remove func(context.Context) (bool, error)
}

// A Query says what to look at, and for how long.
type Query struct {
	Bus  *natsbus.Bus
	Name string // of the only item wanted, or empty for all

	// JobsRunning says that a job's node has answered, and so may still need decisions.
	JobsRunning bool

	// Hosted names the pools of which a host has answered. Its lease may be over only because the store is full.
	Hosted []string

	// Patience is how long to watch an item for signs of use. With 0 it is as long as it takes to be sure.
	Patience time.Duration
}

// sources find the items of each place where troupe stores.
var sources = []func(context.Context, Query) ([]*Item, error){arbiterItems, setItems}

// Take returns what is stored. It changes nothing.
func Take(ctx context.Context, q Query) ([]*Item, error) {
	all := []*Item{}
	for _, source := range sources {
		items, err := source(ctx, q)
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

// Clean removes those of the items that are unused, and updates their states.
func Clean(ctx context.Context, items []*Item) error {
	for _, item := range items {
		if item.State != Unused {
			continue
		}
		removed, err := item.remove(ctx)
		if err != nil {
			return err
		}
		if item.State = InUse; removed {
			item.State = Removed
		}
	}
	return nil
}
