package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/topology"
)

// A schedule says where and when to save. The ranks of a process share it.
type schedule struct {
	dir   string
	every time.Duration
	asked <-chan os.Signal // for a checkpoint now
	stop  <-chan struct{}  // closed to ask for a last one
}

var errStopped = errors.New("stopped by a signal: the same command goes on from the checkpoint")

func (p *plate) parts() []checkpoint.Part {
	return []checkpoint.Part{checkpoint.Value("step", &p.step), checkpoint.Array("plate", p.now)}
}

// What a rank can want after a step. The greatest wish counts for all.
const (
	goOn = iota
	save
	saveAndStop
)

// advanceSaving takes the steps that the newest checkpoint lacks, and saves new ones on the way.
func (j *job) advanceSaving(ctx context.Context, c *topology.Comm, p *plate) error {
	store, err := checkpoint.Open(ctx, c, j.dir)
	if err != nil {
		return err
	}
	found, err := store.Load(ctx, p.parts()...)
	switch {
	case err != nil:
		return err
	case p.step > j.steps:
		return fmt.Errorf("the checkpoint in %s is at step %d: give at least that many -steps, or another folder", j.dir, p.step)
	case found:
		j.report(c, "resuming at step %d", p.step)
	}
	for saved := time.Now(); p.step < j.steps; {
		if err := j.advance(ctx, c, p); err != nil {
			return err
		}
		// Clocks and signals differ between ranks, so they agree on what to do.
		wish, err := collectives.AllReduce(ctx, c, j.wish(saved), collectives.Max)
		if err != nil {
			return err
		}
		if wish == goOn && p.step < j.steps {
			continue
		}
		if err := store.Save(ctx, p.parts()...); err != nil {
			return err
		}
		j.report(c, "saved step %d", p.step)
		if saved = time.Now(); wish == saveAndStop {
			return errStopped
		}
	}
	return nil
}

func (s *schedule) wish(saved time.Time) int {
	select {
	case <-s.stop:
		return saveAndStop
	case <-s.asked:
		return save
	default:
	}
	if time.Since(saved) >= s.every {
		return save
	}
	return goOn
}
