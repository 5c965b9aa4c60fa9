package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// A Store is a series of checkpoints under one folder name. It belongs to one rank, and holds no open
// file between calls.
type Store struct {
	comm *comm.Comm
	node *node

	started *background       // the last Start's, until the next call
	copies  map[string][]byte // of the parts, by name, for the next Start to reuse
}

// A background is a node's share of a save that Start has begun.
type background struct {
	done chan struct{}
	err  error       // set by then
	seen atomic.Bool // a wait has returned err
}

// The kinds of call, as errors name them.
const (
	kindOpen  = "checkpoint open"
	kindLoad  = "checkpoint load"
	kindSave  = "checkpoint save"
	kindStart = "checkpoint start"
)

// Open makes the folder if need be. It may be shared by all nodes, or be each node's own. Open revokes
// c if the options are bad or differ between ranks.
func Open(ctx context.Context, c *topology.Comm, dir string, opts ...Option) (*Store, error) {
	set := newSettings(opts)
	path, err := filepath.Abs(dir)
	if dir == "" {
		err = errors.New(`the folder's name is empty: pass "." for the current one`)
	}
	own, err := (*comm.Comm)(c).Private(ctx, &comm.Call{Kind: kindOpen, Terms: set.String(), Problem: cmp.Or(set.problem, err)}, "checkpoint")
	if err != nil {
		return nil, err
	}
	s := &Store{comm: own, copies: map[string][]byte{}}
	if err := s.findNode(ctx, set); err != nil {
		return nil, err
	}
	err = s.together(ctx, &call{kind: kindOpen, dir: path}, func(calls []*call) error { return s.node.open(ctx, calls) })
	if err != nil {
		return nil, err
	}
	return s, nil
}

// findNode gives the ranks of each process one node, with a communicator of all the nodes.
func (s *Store) findNode(ctx context.Context, set settings) error {
	err := s.comm.Collect(ctx, &comm.Call{Kind: kindOpen}, nil, s, func(r *comm.Round) error {
		n := &node{settings: set, firstRank: r.Ranks()[0], ranks: r.Size(), log: s.comm.Logger()}
		for pos := range r.Ranks() {
			r.Value(pos).(*Store).node = n
		}
		_, err := r.Open(nil, nil)
		return err
	})
	if err != nil {
		return err
	}
	color := comm.NoColor
	if s.comm.Rank() == s.node.firstRank {
		color = 0
	}
	nodes, err := s.comm.Split(ctx, &comm.Call{Kind: kindOpen}, color, 0)
	if nodes != nil {
		acks := nodes.Dup()
		nodes.Untime()
		acks.Untime()
		s.node.comm, s.node.acks = (*topology.Comm)(nodes), (*topology.Comm)(acks)
	}
	return err
}

// Load fills the parts from the newest checkpoint that is whole, and reports whether there was one.
// It passes over a damaged one with a warning. If it sees checkpoints but none is whole, or a part is
// missing or has another type or shape, it fails, and leaves the parts unspecified. If it sees none,
// it logs that and leaves the parts alone.
//
// A struct may have gained fields since, which are zero, or lost some. The parts may be fewer than were saved.
func (s *Store) Load(ctx context.Context, parts ...Part) (found bool, err error) {
	c, err := s.begin(ctx, kindLoad, parts)
	if err != nil {
		return false, err
	}
	err = s.together(ctx, c, func(calls []*call) error {
		found, err := s.node.load(ctx, calls)
		for _, c := range calls {
			c.found = found
		}
		return err
	})
	return c.found && err == nil, err
}

// Save returns once the checkpoint is on disk and would outlast a power cut. If it fails, it has
// stored a whole checkpoint or none. It fails if another job has saved in the folder since this one
// opened or loaded it.
func (s *Store) Save(ctx context.Context, parts ...Part) error {
	c, err := s.begin(ctx, kindSave, parts)
	if err != nil {
		return err
	}
	c.takeSources(s.node.block, nil)
	return s.together(ctx, c, func(calls []*call) error { return s.node.save(ctx, calls) })
}

// Start is Save in the background. It returns once the parts are copied, and wait gives the result.
// The next Start, Save or Load waits for it first, and returns its error if nobody has seen that.
//
// The save goes on when ctx ends, or the context of wait does, but not when the job ends: each rank must
// wait before it returns. The Store keeps the memory of the copy for the next Start.
func (s *Store) Start(ctx context.Context, parts ...Part) (wait func(context.Context) error, err error) {
	c, err := s.begin(ctx, kindStart, parts)
	if err != nil {
		return nil, err
	}
	s.copies = c.takeSources(s.node.block, s.copies)
	err = s.together(ctx, c, func(calls []*call) error {
		b := &background{done: make(chan struct{})}
		for _, c := range calls {
			c.started = b
		}
		go s.finish(context.WithoutCancel(ctx), b, calls)
		return nil
	})
	if s.started = c.started; err != nil {
		return nil, err
	}
	return c.started.wait, nil
}

func (s *Store) finish(ctx context.Context, b *background, calls []*call) {
	defer close(b.done)
	if err := s.node.save(ctx, calls); err != nil {
		b.err = s.node.failed(kindSave, err)
		s.node.logOnce(warn, "a checkpoint that was started in the background has failed", "error", err)
		if s.node.broken() != nil {
			s.comm.Break(err)
		}
	}
}

func (b *background) wait(ctx context.Context) error {
	if err := b.await(ctx); err != nil {
		return fmt.Errorf("waiting for a checkpoint, whose save goes on: %w", err)
	}
	b.seen.Store(true)
	return b.err
}

func (b *background) await(ctx context.Context) error {
	select {
	case <-b.done:
		return nil
	default:
	}
	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// begin waits for the last Start, and checks the parts.
func (s *Store) begin(ctx context.Context, kind string, parts []Part) (*call, error) {
	if s == nil || s.comm == nil {
		return nil, fmt.Errorf("%s: nil Store: make one with Open", kind)
	}
	if s.started != nil {
		if err := s.started.await(ctx); err != nil {
			err = fmt.Errorf("rank %d gave up waiting for the last Start: %w", s.comm.Rank(), err)
			s.comm.Break(err)
			return nil, s.comm.Fail(kind, err)
		}
	}
	c := newCall(kind, parts)
	c.previous, s.started = s.started, nil
	return c, nil
}

// together has one of the node's ranks run work on the calls of them all, if all the job's ranks agree.
func (s *Store) together(ctx context.Context, c *call, work func([]*call) error) error {
	c.rank, c.terms = s.comm.Rank(), c.describe()
	err := s.comm.Collect(ctx, &comm.Call{Kind: c.kind}, nil, c, func(r *comm.Round) error {
		if _, err := r.Open(nil, nil); err != nil {
			return err
		}
		calls := make([]*call, len(r.Ranks()))
		for pos := range calls {
			calls[pos] = r.Value(pos).(*call)
		}
		err := s.node.agree(ctx, calls)
		if err == nil {
			err = work(calls)
		}
		if err != nil && s.node.broken() != nil {
			s.comm.Break(err) // other nodes may have finished this call, and wait in the next
			return err
		}
		for _, c := range calls {
			c.err = err
		}
		return nil
	})
	if err == nil && c.err != nil {
		err = s.node.failed(c.kind, c.err)
	}
	return err
}
