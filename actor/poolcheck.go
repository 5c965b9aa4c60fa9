package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/printable"
)

// Check reports whether this process serves its share of the pool, for a readiness probe. The error
// names the cause: the pool is paused, the host was evicted, its share has not come yet, or these ranks
// cannot start. A process that has stopped the pool, or only looked it up, serves none. Check does not wait.
func (p *Pool[A]) Check(ctx context.Context) error {
	if err := p.check(); err != nil {
		return err
	}
	if err := cmp.Or(ctx.Err(), p.shared.readiness()); err != nil {
		return fmt.Errorf("pool %s: %w", printable.Text(p.shared.name), err)
	}
	return nil
}

func (p *pool) readiness() error {
	if p.client == nil {
		if !slices.ContainsFunc(p.cells, func(c *actorCell) bool { return c.refusal() == nil }) {
			return cmp.Or(troubleOf(p.cells), ErrStopped)
		}
		return troubleOf(p.cells)
	}
	m := p.client.member.Load()
	if m == nil {
		return errors.New("this process is not one of its hosts: SpawnPool makes it one")
	}
	if err := m.Check(); err != nil {
		return err
	}
	var cells []*actorCell
	for _, r := range m.Ranks() {
		cells = append(cells, r.(*assignment).cell)
	}
	slices.SortFunc(cells, func(a, b *actorCell) int { return cmp.Compare(a.rank, b.rank) })
	return troubleOf(cells)
}

// troubleOf names the ranks that have failed for good, or cannot be created. If they are a set's
// shards, it also looks at its keys.
func troubleOf(cells []*actorCell) error {
	var failed rankErrors
	for _, c := range cells {
		err := c.reason()
		if errors.Is(err, errMoved) {
			continue
		}
		if a := c.assignment; err == nil && a != nil {
			if f := a.failure.Load(); f != nil {
				err = fmt.Errorf("it cannot be created: %w", f.err)
			}
		}
		failed.add(int(c.rank), c, err)
	}
	if err := failed.err(); err != nil || len(cells) == 0 || cells[0].keyed == nil {
		return err
	}
	return cells[0].keyed.trouble()
}
