package actor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/troupe/troupe/internal/encoding/printable"
)

// namedPools is what a node knows of named pools.
type namedPools struct {
	mu      sync.Mutex
	closed  bool
	clients map[clientKey]weak.Pointer[poolClient] // one that is awake is held by its goroutines
	sets    map[string]weak.Pointer[keyedSet]

	members sync.Map // *poolMember by ID
	cells   sync.Map // *actorCell by ID
}

// A clientKey has the size, since a Pool's cannot change: a successor of another size is another pool.
type clientKey struct {
	name string
	size int
}

// clientOf returns the node's client of a pool, awake. There is only one at a time, so that Refs are equal.
func (n *node) clientOf(name string, size int) (*poolClient, error) {
	n.named.mu.Lock()
	defer n.named.mu.Unlock()
	key := clientKey{name, size}
	c := n.named.clients[key].Value()
	if c == nil {
		if n.named.closed {
			return nil, errShutdown
		}
		var err error
		if c, err = newPoolClient(n, name, size); err != nil {
			return nil, err
		}
		if n.named.clients == nil {
			n.named.clients = map[clientKey]weak.Pointer[poolClient]{}
		}
		n.named.clients[key] = weak.Make(c)
		runtime.AddCleanup(c, key.forget, weak.Make(n))
	}
	c.Use()
	return c, nil
}

func (key clientKey) forget(owner weak.Pointer[node]) {
	if n := owner.Value(); n != nil {
		n.named.mu.Lock()
		defer n.named.mu.Unlock()
		if n.named.clients[key].Value() == nil {
			delete(n.named.clients, key)
		}
	}
}

// eachClient calls f for all clients at once. With last, no more are made.
func (n *node) eachClient(last bool, f func(*poolClient) error) error {
	n.named.mu.Lock()
	n.named.closed = n.named.closed || last
	clients := slices.Collect(maps.Values(n.named.clients))
	n.named.mu.Unlock()
	errs := make([]error, len(clients))
	var wg sync.WaitGroup
	for i, held := range clients {
		if c := held.Value(); c != nil {
			wg.Go(func() {
				if err := f(c); err != nil {
					errs[i] = fmt.Errorf("pool %s: %w", printable.Text(c.name), err)
				}
			})
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// leavePools hands this process's ranks to other hosts, or drops them when ctx ends.
func (n *node) leavePools(ctx context.Context) error {
	return n.eachClient(false, func(c *poolClient) error {
		c.joining.Lock() // a member that has not seen the node close is stored by now
		m := c.member.Load()
		c.joining.Unlock()
		if m == nil {
			return nil
		}
		if m.Context().Err() != nil { // Wait has its cause
			return await(ctx, m.Ended())
		}
		m.Leave()
		if err := await(ctx, m.Ended()); err != nil {
			handed := len(m.Ranks()) == 0
			if m.End(errShutdown); handed {
				return fmt.Errorf("no rank is left here, but the host has not finished leaving: %w", err)
			}
			return fmt.Errorf("the ranks still here were not handed over, and lose their state: "+
				"Close and Shutdown need a live context, with time for the handover: %w", err)
		}
		return m.Wait(ctx)
	})
}

// closePools waits for the told messages that are on their way to named pools, and ends the clients.
func (n *node) closePools(ctx context.Context) error {
	err := n.eachClient(true, func(c *poolClient) error {
		defer c.Close()
		return c.Flush(ctx)
	})
	if err != nil {
		return err
	}
	return await(ctx, n.tasks.done())
}
