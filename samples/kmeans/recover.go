package main

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/topology"
)

// solve takes the steps that are left, whoever fails meanwhile, and prints the result.
func (j *job) solve(ctx context.Context, c *topology.Comm, m model) error {
	for {
		size := c.Size()
		left, err := topology.Recover(ctx, c, func(ctx context.Context, c *topology.Comm) error {
			if c.Size() < size {
				return nil // to look for a replacement first
			}
			return j.iterate(ctx, c, &m)
		})
		switch {
		case err != nil:
			return err
		case left.Size() == size && left.Rank() == 0:
			return j.print(m)
		case left.Size() == size:
			return nil
		}
		if c, err = j.grow(ctx, left, size-left.Size(), &m); err != nil {
			return err
		}
	}
}

func (j *job) iterate(ctx context.Context, c *topology.Comm, m *model) error {
	err := m.share(ctx, c)
	for err == nil && m.Step < m.Steps {
		if m.Step == j.crashAt && j.crash != nil {
			j.crash()
		}
		err = m.advance(ctx, c)
	}
	return err
}

// grow returns the ranks of c, and as many new ones as were lost if they come in time.
func (j *job) grow(ctx context.Context, c *topology.Comm, lost int, m *model) (*topology.Comm, error) {
	if c.Rank() == 0 {
		log.Printf("step %d: %d of %d ranks are left", m.Step, c.Size(), c.Size()+lost)
		if j.respawn != nil {
			j.respawn(lost)
		}
	}

	waiting, cancel := context.WithTimeout(ctx, j.wait)
	defer cancel()
	grown, refusal := c.Admit(waiting, j.name, lost)
	// If another rank fails meanwhile, only some may have the grown communicator.
	everywhere, err := c.Agree(ctx, refusal == nil)
	if !everywhere {
		if c.Rank() == 0 && refusal != nil {
			log.Printf("step %d: going on without a replacement: %v", m.Step, refusal)
		}
		grown.Revoke() // which sends the newcomers away
		return c, err
	}
	if c.Rank() == 0 {
		log.Printf("step %d: grown from %d to %d ranks", m.Step, c.Size(), grown.Size())
	}
	_ = m.share(ctx, grown) // it fails if a rank has, which the next Recover finds
	return grown, nil
}

// replace joins a run. Until it has the model it cannot know that all the others have taken it in, so
// a failure before that is its end, and they do without it.
func (j *job) replace(ctx context.Context, world *topology.Comm) error {
	waiting, cancel := context.WithTimeout(ctx, j.wait)
	defer cancel()
	c, err := world.Join(waiting, j.name)
	if err != nil {
		return fmt.Errorf("no run named %q has taken this node: %w", j.name, err)
	}
	var m model
	if err := m.share(ctx, c); err != nil {
		return err
	}
	return j.solve(ctx, c, m)
}
