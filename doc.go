// Package troupe is a library of actors with rank-addressed mailboxes. It gives Go what MPI gives C (ranks,
// communicators, collectives, one-sided memory) and what Erlang gives services (mailboxes, supervision). A
// program runs in one binary with an embedded NATS server, or on many hosts, with no cgo and no mpirun.
//
// This package has no code. Import those below it.
//
// # Parallel programs
//
// A job is a fixed number of ranks that all run one function:
//
//	err := embedded.Run(ctx, 4, func(ctx context.Context, world *topology.Comm) error {
//		sum, err := collectives.AllReduce(ctx, world, world.Rank(), collectives.Sum)
//		fmt.Println("rank", world.Rank(), "sees", sum)
//		return err
//	})
//
// The packages for jobs:
//
//   - [github.com/troupe/troupe/embedded] starts a node and runs a job on it.
//   - [github.com/troupe/troupe/topology] has communicators, Send and Recv, and recovery from failures.
//   - [github.com/troupe/troupe/collectives] has broadcasts, reductions and exchanges. The packages below
//     it have grids, checkpoints, windows and star forests.
//   - [github.com/troupe/troupe/ranks] gives the current rank to code that has no communicator.
//   - The command [github.com/troupe/troupe/cmd/troupe] starts a job on many hosts, and says why one is stuck.
//
// # Services
//
// An actor is a Go value whose methods are its messages:
//
//	accounts, err := actor.SpawnKeyed(ctx, sys, 64, newAccount, actor.Name("accounts"), actor.Durable())
//	balance, err := actor.Ask(ctx, accounts.Key("ann"), (*Account).Deposit, 500)
//
// The packages for services:
//
//   - [github.com/troupe/troupe/actor] has actors, supervision, pools, and durable actors for keys.
//   - [github.com/troupe/troupe/natsbus] is a node's connection to the others, and its settings.
//   - [github.com/troupe/troupe/observe] has the live page and OpenTelemetry.
//   - [github.com/troupe/troupe/embedded/troupetest] tests jobs and services on several nodes.
//
// The [manual] has a tutorial for each of the two.
//
// [manual]: https://github.com/troupe/troupe#documentation
package troupe
