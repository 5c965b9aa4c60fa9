package embedded

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/deploy/exits"
	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/mpi/bootstrap"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// lastWords is how long a node whose job failed or was cancelled stays to tell the others.
const lastWords = 3 * time.Second

// Run starts a [Node] from [FromEnv], runs body on it as a job of size ranks, and closes the node.
// It returns what [topology.Run] does. Where these variables name a job, the process runs its share:
//
//	TROUPE_JOB, TROUPE_NODES   this process is one of that many in the named job
//	TROUPE_NODE                which one, from 0; by default SLURM_PROCID, JOB_COMPLETION_INDEX, or any
//	TROUPE_RANKS               the job's size, where the program leaves it open
//	TROUPE_SLOTS               how many ranks each node takes, such as "8 8 4"
//	TROUPE_PLACE               each rank's node and, after an @, its cores, such as "0@0 0@1 1@0-3"
//
// A size of 0 leaves the size open. It is then TROUPE_RANKS, or the number of places or slots, or
// else one rank a CPU: each node runs as many as its GOMAXPROCS, and nodes on the same CPUs divide
// them. Any other size overrides TROUPE_RANKS, with a warning in the log if they differ.
//
// opts override the variables. With [topology.Across] among them, give a size: only nodes that the
// variables describe count their CPUs together.
func Run(ctx context.Context, size int, body func(ctx context.Context, world *topology.Comm) error, opts ...topology.Option) error {
	cfg, err := FromEnv()
	if err != nil {
		return err
	}
	job, err := jobenv.Read(natsconn.Getenv)
	if err != nil {
		return err
	}
	if job.Nodes > 1 && cfg.URL == "" && cfg.Listen == "" && cfg.ClusterListen == "" {
		return fmt.Errorf("TROUPE_NODES is %d but the processes cannot reach each other: set NATS_URL to a server that all use, or TROUPE_CLUSTER_LISTEN and TROUPE_ROUTES, or start them with \"troupe run\"", job.Nodes)
	}
	if copies, variable := jobenv.Copies(natsconn.Getenv); copies > 0 && job.Name == "" {
		cfg.logger().Warn("troupe: each copy of this program runs a job of its own, since TROUPE_JOB is unset; for one job, start it with \"troupe run\", with -slurm under Slurm", variable, copies)
	}
	if size == 0 {
		size = job.Ranks
	} else if job.Ranks != 0 && job.Ranks != size && job.Node <= 0 {
		cfg.logger().Warn("troupe: the program sets its own size, so TROUPE_RANKS (troupe run -ranks) is ignored", "size", size, "TROUPE_RANKS", job.Ranks)
	}

	node, err := Start(ctx, cfg)
	if err != nil {
		return err
	}
	launcher := exits.Listen(node.system.Bus(), natsconn.Getenv(exits.Variable))
	ctx = comm.WhileWaiting(ctx, job.Name, launcher.Waiting)
	p, err := makePlan(ctx, node.system, job, size)
	if err == nil {
		if size == 0 {
			launcher.Sized(p.size)
		}
		err = topology.Run(ctx, node.system, p.size, p.pinned(body), append(p.options(), opts...)...)
	}
	launcher.Done()
	if err != nil {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
		defer cancel()
		_ = node.Close(closing) // whatever it finds unfinished is an echo of err
		return withIndexSource(err, job)
	}
	// The job is done, and a cancellation that comes now must not cost the others its last messages.
	closing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWords, cancel) })()
	return node.Close(closing)
}

// withIndexSource says where this node has its index from, if err is that two nodes have the same.
func withIndexSource(err error, job jobenv.Job) error {
	// The refusal is another node's, and comes as text.
	if job.Node == jobenv.AnyNode || !strings.Contains(err.Error(), bootstrap.SameIndex) {
		return err
	}
	return fmt.Errorf("%w; this node has index %d from %s, and each needs its own, which TROUPE_NODE can give", err, job.Node, jobenv.IndexVariable(natsconn.Getenv))
}
