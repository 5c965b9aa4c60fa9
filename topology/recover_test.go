package topology_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A jobLog holds the warnings of all nodes.
type jobLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *jobLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *jobLog) configure(cfg *natsbus.Config) {
	cfg.Logger = slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// want checks that so many lines have all the words.
func (l *jobLog) want(t *testing.T, count int, words ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	found := 0
	for _, line := range l.lines {
		if wantFailure(errors.New(line), nil, words...) == nil {
			found++
		}
	}
	if found != count {
		t.Errorf("%d lines have %q, want %d, in\n%s", found, words, count, strings.Join(l.lines, ""))
	}
}

func onEachLoggedStage(t *testing.T, test func(t *testing.T, s stage, log *jobLog)) {
	var log jobLog
	onEachStage(t, func(t *testing.T, s stage) {
		log.mu.Lock()
		log.lines = nil
		log.mu.Unlock()
		test(t, s, &log)
	}, log.configure)
}

// passRound has rank 0 start a token round the ring. Every other rank waits for its left neighbour.
func passRound(ctx context.Context, c *topology.Comm) error {
	if c.Rank() > 0 {
		if err := recvErr[int](ctx, c, c.Rank()-1, 0); err != nil {
			return err
		}
	}
	if err := topology.Send(ctx, c, (c.Rank()+1)%c.Size(), 0, 1); err != nil || c.Rank() > 0 {
		return err
	}
	return recvErr[int](ctx, c, c.Size()-1, 0)
}

func TestRecoverGoesOnAfterPanics(t *testing.T) {
	onEachLoggedStage(t, func(t *testing.T, s stage, log *jobLog) {
		var done atomic.Int32
		errs := s.Run(t.Context(), 4, func(ctx context.Context, world *topology.Comm) error {
			left, err := topology.Recover(ctx, world, func(ctx context.Context, c *topology.Comm) error {
				if c.Rank() == 0 && c.Size() > 2 {
					panic("a bug")
				}
				return passRound(ctx, c)
			})
			if err == nil && left.Size() == 2 && left.Rank() == world.Rank()-2 && collectives.Barrier(ctx, left) == nil {
				done.Add(1)
			}
			return err
		}, topology.Survive())
		if err := wantFailure(errors.Join(errs...), nil, "panic: a bug"); err != nil || done.Load() != 2 {
			t.Errorf("%d ranks are done: %v", done.Load(), errs)
		}
		log.want(t, 2, "start again", "lost=\"rank 0\"")
	})
}

func TestRecoverWarnsOfAJobWithoutSurvive(t *testing.T) {
	onEachLoggedStage(t, func(t *testing.T, s stage, log *jobLog) {
		twice := func(ctx context.Context, world *topology.Comm) error {
			_, first := topology.Recover(ctx, world, passRound)
			_, second := topology.Recover(ctx, world, passRound)
			return errors.Join(first, second)
		}
		s.mustRun(4, twice, topology.Survive())
		log.want(t, 0, "topology.Survive")
		s.mustRun(4, twice)
		log.want(t, 1, "topology.Survive")
	})
}

func TestRecoverGoesOnAfterALostNode(t *testing.T) {
	onBothPaths(t, 3, func(t *testing.T, s stage) {
		errs := s.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
			left, err := topology.Recover(ctx, world, func(ctx context.Context, c *topology.Comm) error {
				if err := collectives.Barrier(ctx, c); err != nil {
					return err
				}
				if world.Rank() == 1 {
					s.Crash(1)
					<-ctx.Done()
				}
				return passRound(ctx, c)
			})
			if err == nil && left.Size() != 2 {
				err = fmt.Errorf("%d ranks are left", left.Size())
			}
			return err
		}, topology.Survive())
		if errs[0] != nil || errs[2] != nil {
			t.Error(errs)
		}
	})
}

func TestRecoverGivesAllTheFirstCauseAndRepeatsNothing(t *testing.T) {
	bodies := map[string]rankBody{
		"rank 1 on": func(ctx context.Context, c *topology.Comm) error {
			if c.Rank() == 1 {
				return fmt.Errorf("saving: %w", fs.ErrPermission)
			}
			return fmt.Errorf("an echo that hides its cause: %t", passRound(ctx, c) != nil)
		},
		"rank 2 on": func(ctx context.Context, c *topology.Comm) error {
			if c.Rank() == 2 {
				c.Revoke()
				return fs.ErrPermission
			}
			return collectives.Barrier(ctx, c)
		},
		"rank 3 on": func(_ context.Context, c *topology.Comm) error {
			if c.Rank() == 3 {
				return fs.ErrPermission
			}
			return nil
		},
	}
	onEachStage(t, func(t *testing.T, s stage) {
		for culprit, body := range bodies {
			s.mustRun(4, func(ctx context.Context, world *topology.Comm) error {
				runs := 0
				left, err := topology.Recover(ctx, world, func(ctx context.Context, c *topology.Comm) error {
					runs++
					return body(ctx, c)
				})
				if runs != 1 || left != world {
					return fmt.Errorf("%d runs, %d ranks left, and the error %w", runs, left.Size(), err)
				}
				return errors.Join(wantFailure(err, fs.ErrPermission, culprit), collectives.Barrier(ctx, world))
			}, topology.Survive())
		}
	})
}
