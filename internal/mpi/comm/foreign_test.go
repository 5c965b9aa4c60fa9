package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/mpi/rendezvous"
	"github.com/troupe/troupe/internal/testing/natstest"
)

func newTestNode(t *testing.T) *Node { return nodeAt(t, natstest.Server(t)) }

// settlesAt collects garbage until the job keeps so many foreign peers and merged communicators.
func settlesAt(j *Job, peers, merges int) error {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(time.Millisecond) {
		runtime.GC()
		j.mu.Lock()
		got := [2]int{len(slices.Collect(j.view.Peers)) - len(j.peers), len(j.merged)}
		j.mu.Unlock()
		if got == [2]int{peers, merges} {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the job keeps %d peers and %d merges, want %d and %d", got[0], got[1], peers, merges)
		}
	}
}

func TestAMasterKeepsNothingOfPastWorkers(t *testing.T) {
	const rounds = 6
	h, done := newTestNode(t), make(chan error, 3*rounds)
	stay, dismiss := context.WithCancel(t.Context())
	errBoom := errors.New("boom")
	// A worker finishes, fails, or drops the communicator and stays.
	work := func(end func() error) {
		done <- h.Run(t.Context(), Spec{Name: "worker", Size: 1}, func(ctx context.Context, world *Comm) error {
			_, err := world.Join(ctx, "grow")
			return cmp.Or(err, end())
		})
	}
	err := h.Run(t.Context(), Spec{Name: "master", Size: 1}, func(ctx context.Context, world *Comm) error {
		for range rounds {
			go work(func() error { return nil })
			go work(func() error { return errBoom })
			go work(func() error { <-stay.Done(); return nil })
			if _, err := world.Admit(ctx, "grow", 3); err != nil {
				return err
			}
		}
		return settlesAt(world.group.job, 0, 0)
	})
	dismiss()
	for range 3 * rounds {
		if end := <-done; !errors.Is(end, errBoom) {
			err = errors.Join(err, end)
		}
	}
	if err != nil {
		t.Error(err)
	}
}

func TestAdmittingInALoopKeepsNoChainYetInheritsRevocation(t *testing.T) {
	err := newTestNode(t).Run(t.Context(), Spec{Name: "master", Size: 1}, func(ctx context.Context, world *Comm) (err error) {
		all := world
		for range 8 {
			if all, err = all.Admit(ctx, "grow", 0); err != nil {
				return err
			}
		}
		if err := cmp.Or(settlesAt(world.group.job, 0, 1), all.Err()); err != nil {
			return err
		}
		if world.Revoke(); !errors.Is(all.Err(), ErrRevoked) {
			return errors.New("revoking the world did not revoke the latest communicator")
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestGarbledGroupsAreRefused(t *testing.T) {
	err := newTestNode(t).Run(t.Context(), Spec{Name: "job", Size: 1}, func(_ context.Context, world *Comm) error {
		for name, garble := range map[string]func(own, other *rendezvous.Group){
			"":                       func(_, _ *rendezvous.Group) {},
			"no ranks":               func(_, other *rendezvous.Group) { other.World, other.ProcessOf = nil, nil },
			"no such process":        func(_, other *rendezvous.Group) { other.ProcessOf[0] = 1 },
			"negative rank":          func(_, other *rendezvous.Group) { other.World[0] = -1 },
			"no such rank in my job": func(own, other *rendezvous.Group) { other.Processes, other.World[0] = own.Processes, 1 },
			"my rank twice":          func(own, other *rendezvous.Group) { other.Processes = own.Processes },
			"my group replaced":      func(own, _ *rendezvous.Group) { own.Processes[0].Run += 2 },
			"my group missing":       func(own, _ *rendezvous.Group) { own.Ticket = 3 },
		} {
			groups := []rendezvous.Group{world.group.describe(1), world.group.describe(2)}
			groups[0].Processes[0].Run++
			garble(&groups[1], &groups[0])
			if offset, err := world.group.placeAmong(groups, 2); (name == "") != (err == nil && offset == 1) {
				t.Errorf("%q: got offset %d and error %v", name, offset, err)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
