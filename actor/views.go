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
)

// namedPools is what a node knows of named pools.
type namedPools struct {
	mu     sync.Mutex
	closed bool
	views  map[viewKey]weak.Pointer[view] // one that is awake is held by its goroutines

	hosts sync.Map // *host by ID
	cells sync.Map // *cell by ID
}

// A viewKey has the size, since a Pool's cannot change: a successor of another size is another pool.
type viewKey struct {
	name string
	size int
}

// viewOf returns the node's view of a pool, awake. There is only one at a time, so that Refs are equal.
func (n *node) viewOf(name string, size int) (*view, error) {
	n.named.mu.Lock()
	defer n.named.mu.Unlock()
	key := viewKey{name, size}
	v := n.named.views[key].Value()
	if v == nil {
		if n.named.closed {
			return nil, errShutdown
		}
		var err error
		if v, err = newView(n, name, size); err != nil {
			return nil, err
		}
		if n.named.views == nil {
			n.named.views = map[viewKey]weak.Pointer[view]{}
		}
		n.named.views[key] = weak.Make(v)
		runtime.AddCleanup(v, key.forget, weak.Make(n))
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.use()
	return v, nil
}

func (key viewKey) forget(owner weak.Pointer[node]) {
	if n := owner.Value(); n != nil {
		n.named.mu.Lock()
		defer n.named.mu.Unlock()
		if n.named.views[key].Value() == nil {
			delete(n.named.views, key)
		}
	}
}

// eachView calls f for all views at once. With last, no more are made.
func (n *node) eachView(last bool, f func(*view) error) error {
	n.named.mu.Lock()
	n.named.closed = n.named.closed || last
	views := slices.Collect(maps.Values(n.named.views))
	n.named.mu.Unlock()
	errs := make([]error, len(views))
	var wg sync.WaitGroup
	for i, held := range views {
		if v := held.Value(); v != nil {
			wg.Go(func() {
				if err := f(v); err != nil {
					errs[i] = fmt.Errorf("pool %s: %w", v.name, err)
				}
			})
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// leavePools hands this process's ranks to other hosts, or drops them when ctx ends.
func (n *node) leavePools(ctx context.Context) error {
	return n.eachView(false, func(v *view) error {
		v.mu.Lock() // a host that has not seen the node close is stored by now
		h := v.host.Load()
		v.mu.Unlock()
		if h == nil {
			return nil
		}
		if h.ctx.Err() != nil { // Wait has its cause
			return await(ctx, h.ended)
		}
		h.leave()
		if err := await(ctx, h.ended); err != nil {
			h.end(errShutdown)
			return fmt.Errorf("the ranks still here were not handed over, and lose their state: "+
				"Close and Shutdown need a live context, with time for the handover: %w", err)
		}
		return h.cause
	})
}

// closePools waits for the told messages that are on their way to named pools, and ends the views.
func (n *node) closePools(ctx context.Context) error {
	err := n.eachView(true, func(v *view) error {
		defer v.close()
		return v.flush(ctx)
	})
	if err != nil {
		return err
	}
	return await(ctx, n.tasks.done())
}
