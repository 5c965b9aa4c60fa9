package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/deploy/hostfile"
	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// maxLocalNodes catches a count of ranks that was given as -nodes, before it swamps the host.
const maxLocalNodes = 1024

// A layout is where a job's nodes and ranks run.
type layout struct {
	hosts []hostfile.Host // one a node; without a name for this host
	job   jobenv.Job
}

// remote and local report whether any node runs on another host, and on this one.
func (l layout) remote() bool {
	return slices.ContainsFunc(l.hosts, func(h hostfile.Host) bool { return h.Name != "" })
}

func (l layout) local() bool {
	return slices.ContainsFunc(l.hosts, func(h hostfile.Host) bool { return h.Name == "" })
}

func readLayout(cmd *cli.Command) (l layout, err error) {
	if l.job.Ranks, err = readRanks(cmd); err != nil {
		return l, err
	}
	if l.hosts, err = readHosts(cmd); err != nil {
		return l, err
	}
	nodes := cmd.Int("nodes")
	switch {
	case cmd.IsSet("nodes") && nodes < 1:
		return l, usageError(cmd, "-nodes is %d: want at least 1", nodes)
	case cmd.IsSet("rankfile"):
		err = l.placeRanks(cmd)
	case l.hosts == nil && nodes > maxLocalNodes:
		return l, usageError(cmd, "-nodes is %d: want at most %d processes on one host; each can run any number of -ranks", nodes, maxLocalNodes)
	case l.hosts == nil:
		l.hosts = make([]hostfile.Host, max(nodes, 1))
	case nodes > len(l.hosts):
		return l, usageError(cmd, "-nodes is %d but the list has %s: to run several nodes on a host, repeat it in -hosts", nodes, fault.Count(len(l.hosts), "host"))
	default:
		l.hosts = l.hosts[:cmp.Or(nodes, len(l.hosts))]
		err = l.useSlots()
	}
	for i, host := range l.hosts {
		// The user's own ssh command may lead any name elsewhere.
		if host.IsHere() && !cmd.Bool("slurm") && !cmd.IsSet("ssh") {
			l.hosts[i].Name = ""
		}
	}
	// A random name keeps launches that share a server apart.
	l.job.Name = cmp.Or(cmd.String("job"), "run-"+strings.ToLower(rand.Text()[:10]))
	l.job.Nodes = len(l.hosts)
	return l, err
}

// readRanks returns -ranks, or else TROUPE_RANKS, or else 0.
func readRanks(cmd *cli.Command) (int, error) {
	if !cmd.IsSet("ranks") {
		job, err := jobenv.Read(func(name string) string {
			if name == "TROUPE_RANKS" {
				return os.Getenv(name)
			}
			return ""
		})
		return job.Ranks, err
	}
	ranks := cmd.Int("ranks")
	if ranks < 1 || ranks > jobenv.MaxRanks {
		return 0, usageError(cmd, "-ranks is %d: want 1 to %d", ranks, jobenv.MaxRanks)
	}
	return ranks, nil
}

func readHosts(cmd *cli.Command) ([]hostfile.Host, error) {
	switch {
	case cmd.IsSet("hosts") && cmd.IsSet("hostfile"):
		return nil, usageError(cmd, "give -hosts or -hostfile, not both")
	case cmd.Bool("slurm") && (cmd.IsSet("hosts") || cmd.IsSet("hostfile")):
		return nil, usageError(cmd, "-slurm takes the hosts from the allocation, so it goes with neither -hosts nor -hostfile")
	case cmd.Bool("slurm"):
		hosts, err := hostfile.FromSlurm(os.Getenv)
		if err != nil {
			return nil, usageError(cmd, "-slurm: %v", err)
		}
		return hosts, nil
	case cmd.IsSet("hosts"):
		hosts, err := hostfile.ParseList(cmd.String("hosts"))
		if err != nil {
			return nil, usageError(cmd, "-hosts: %v", err)
		}
		return hosts, nil
	case cmd.IsSet("hostfile"):
		f, err := os.Open(cmd.String("hostfile"))
		if err != nil {
			return nil, fmt.Errorf("-hostfile: %w", err)
		}
		defer f.Close()
		return hostfile.ReadHosts(f.Name(), f)
	}
	return nil, nil
}

func (l *layout) placeRanks(cmd *cli.Command) error {
	f, err := os.Open(cmd.String("rankfile"))
	if err != nil {
		return fmt.Errorf("-rankfile: %w", err)
	}
	defer f.Close()
	if l.hosts, l.job.Place, err = hostfile.ReadRanks(f.Name(), f, l.hosts); err != nil {
		return err
	}
	if l.job.Ranks != 0 && l.job.Ranks != len(l.job.Place) {
		return usageError(cmd, "-ranks (TROUPE_RANKS) is %d but %s places %d", l.job.Ranks, f.Name(), len(l.job.Place))
	}
	if cmd.IsSet("nodes") && cmd.Int("nodes") != len(l.hosts) {
		return usageError(cmd, "-nodes is %d but %s uses %s", cmd.Int("nodes"), f.Name(), fault.Count(len(l.hosts), "host"))
	}
	l.job.Ranks = len(l.job.Place)
	return nil
}

// useSlots passes the hosts' slots on, if any host has them.
func (l *layout) useSlots() error {
	slots := make([]int, len(l.hosts))
	for node, host := range l.hosts {
		slots[node] = host.Slots
	}
	if jobenv.Sum(slots) == 0 {
		return nil
	}
	l.job.Slots = slots
	if slices.Contains(slots, 0) {
		return nil // the nodes will count their CPUs
	}
	taken := make([]int, len(slots))
	for _, node := range jobenv.Fill(slots, l.job.Ranks) {
		host := l.hosts[node]
		if taken[node]++; host.MaxSlots > 0 && taken[node] > host.MaxSlots {
			return fmt.Errorf("%d ranks would put more on %s than its max_slots of %d: lower -ranks, or add hosts", l.job.Ranks, host.Name, host.MaxSlots)
		}
	}
	return nil
}

// without returns the layout of the same job on the hosts that are not gone. Each rank that was on one
// goes, unpinned, to the host that then has the fewest for its slots. size is 0 unless the nodes chose it.
func (l layout) without(gone []bool, size int) (layout, error) {
	next := layout{job: l.job}
	index := make([]int, len(l.hosts)) // in next
	for node, host := range l.hosts {
		if index[node] = len(next.hosts); !gone[node] {
			next.hosts = append(next.hosts, host)
		}
	}
	next.job.Nodes, next.job.Ranks = len(next.hosts), cmp.Or(l.job.Ranks, size)
	if len(next.hosts) == 0 {
		return next, errors.New("no host can be reached")
	}
	places := slices.Clone(l.job.Place)
	if l.job.Slots != nil && !slices.Contains(l.job.Slots, 0) {
		for _, node := range jobenv.Fill(l.job.Slots, cmp.Or(next.job.Ranks, jobenv.Sum(l.job.Slots))) {
			places = append(places, jobenv.Place{Node: node})
		}
	}
	if places == nil { // the nodes will divide the ranks
		next.job.Slots = nil
		return next, next.useSlots()
	}
	taken := make([]int, len(next.hosts))
	for _, p := range places {
		if !gone[p.Node] {
			taken[index[p.Node]]++
		}
	}
	for rank, p := range places {
		if places[rank].Node = index[p.Node]; !gone[p.Node] {
			continue
		}
		node := leastBusy(next.hosts, taken)
		if node < 0 {
			return next, fmt.Errorf("the hosts that are left cannot take %d ranks within their max_slots", len(places))
		}
		places[rank] = jobenv.Place{Node: node}
		taken[node]++
	}
	if l.job.Place != nil {
		next.job.Place = places
		return next, nil
	}
	for node := range taken {
		taken[node] = max(taken[node], 1) // 0 would mean one a CPU; it had no rank, so it comes last and gets none
	}
	next.job.Slots = taken
	return next, nil
}

// leastBusy returns the host with the fewest ranks for its slots, or -1 if all are at their limits.
func leastBusy(hosts []hostfile.Host, taken []int) int {
	best := -1
	for node, host := range hosts {
		full := host.MaxSlots > 0 && taken[node] >= host.MaxSlots
		if !full && (best < 0 || taken[node]*max(hosts[best].Slots, 1) < taken[best]*max(host.Slots, 1)) {
			best = node
		}
	}
	return best
}
