// Package comm holds the insides of jobs and communicators, and the engine that carries every
// collective. It does the I/O, and keeps the locks and timers, for the state machines beside it in
// internal/mpi: bootstrap, membership, rendezvous and agree. It may import those, the rest of
// internal/mpi, natsbus and the layers below natsbus, and nothing of actors.
//
// A [Node] is one process's share of all jobs. A [Job] is its share of one run, and knows every
// process that it talks to as a peer. A group is the job's share of one communicator, and a [Comm]
// is one rank's handle on that. The ranks of a communicator that reach each other in memory form a
// process: all those of one peer, or under ViaNATS each rank alone. A localGroup is where the ranks of a
// local process meet for a collective.
//
// Groups of any jobs merge in a merge, to which each sends a merge driver. The processes of another job
// are foreign peers from then on: their failure is that of some ranks, never of this job.
//
// Every wait goes through one function, which asks the waiter whether it is doomed before it parks
// and whenever the job has news. Failures therefore only record a fact and wake the job's waiters;
// they never search for the calls that they affect.
//
// Locks nest in this order: Node.inbound, group.mu, Job.mu, and last the lock of a mailbox, a
// localGroup or a waiter.
//
// # Files
//
//	A node and its packets      node, packet, directory, clock
//	A job's start and end       run, job, bootstrap, series, ending, leftover
//	Peers, loss and eviction    peer, membership, foreign
//	Waiting, and what dooms it  wait, news, health, errors
//	Communicators               comm, group, roster, lineage, split, create, private, inter, grid
//	Send and Recv               send, recv
//	Collectives                 call, collect, round, inbox, inline, work, core, route, planned, absent
//	Services, such as windows   port
//	Shrink and Agree            shrink, agreement, agreestate, arbiter
//	Admit, Join and Link        admit, merge, mergedriver, failedmerge
//	Saying what a job does      stall, explain, inspect, record
//	A job's profile             profile, timed
package comm
