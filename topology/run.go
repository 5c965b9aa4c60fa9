package topology

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/actors/system"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// Run runs body as size ranks, and returns when every rank, in every process, has returned.
//
// The first error, panic or lost node cancels the contexts of all ranks and comes back as a
// [*RankError]. Run then waits for the ranks of other processes no longer than DeadAfter. If ctx
// ends before the job does, the job fails in the same way.
//
// If the variable TROUPE_PROFILE names a file, on every node, the first node writes there where the
// job's time went, also after a failure. "-" is standard error, and a name that ends in .json or .html
// chooses that form.
func Run(ctx context.Context, sys *actor.System, size int, body func(ctx context.Context, world *Comm) error, opts ...Option) error {
	if sys == nil || body == nil {
		return errors.New("topology.Run needs a System and a body")
	}
	job, err := configure(size, opts)
	if err != nil {
		return fmt.Errorf("job %q: %w", job.Name, err)
	}
	if file := strings.TrimSpace(os.Getenv(profile.Variable)); file != "" {
		job.Profile = func(parts []timing.Part) {
			if err := profile.New(parts).Save(file); err != nil {
				sys.Bus().Config().Logger.Warn("troupe: cannot write "+profile.Variable, "job", job.Name, "error", err)
			}
		}
	}
	insides := (*system.System)(sys)
	return insides.Node().Run(system.With(ctx, insides), job.Spec, func(ctx context.Context, world *comm.Comm) (err error) {
		if job.pin {
			if err := pin(world.Rank()); err != nil {
				return fmt.Errorf("pinning: %w", err)
			}
		}
		s := rankctx.New(job.Name, world.Rank(), size)
		defer s.Close()
		s.Run(ctx, func(ctx context.Context) { err = body(ctx, (*Comm)(world)) })
		return err
	})
}

// World returns the communicator of the job, or of the actor.AskTogether call, that ctx belongs to.
func World(ctx context.Context) (*Comm, error) {
	if world := comm.World(ctx); world != nil {
		return (*Comm)(world), nil
	}
	return nil, errors.New("no world communicator: the context is not that of a job's rank or of an AskTogether call")
}
