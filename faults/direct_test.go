//go:build linux

package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/topology"
)

// These are the faults of direct links. A job must notice none but the last.

const (
	directPort = "7400"
	isDirect   = "direct"
)

// reportPath is a program's side: it reports the path of the link to a rank's node whenever that changes.
func reportPath(ctx context.Context, world *topology.Comm, rank int) {
	bus, last := actor.SystemOf(ctx).Bus(), ""
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for node, path := range bus.Stats().Paths {
			if path.Direct {
				path.Reason = isDirect
			}
			if node.Name == world.Node(rank) && path.Reason != last {
				last = path.Reason
				report(event{Kind: "path", Text: last})
			}
		}
	}
}

// passLarge sends a large message round the ring.
func passLarge(ctx context.Context, world *topology.Comm, to, from, step, bytes int) error {
	numbered := func(sender int) []int64 {
		values := make([]int64, bytes/8)
		for i := range values {
			values[i] = int64(i)<<32 + int64(step<<8+sender)
		}
		return values
	}
	if err := topology.Send(ctx, world, to, 1, numbered(world.Rank())); err != nil {
		return err
	}
	got, _, err := topology.Recv[[]int64](ctx, world, from, 1)
	if err == nil && !slices.Equal(got, numbered(from)) {
		err = fmt.Errorf("%w: the large message of step %d is damaged", errWrong, step)
	}
	return err
}

// awaitPath waits until a node's link to the next one is direct, or is not for a reason that has one of the texts.
func awaitPath(nodes []*process, texts ...string) {
	for _, p := range nodes {
		p.until(fmt.Sprintf("a path like %q", texts), func() bool {
			paths := p.seen("path")
			return len(paths) > 0 && slices.ContainsFunc(texts, func(text string) bool {
				now := paths[len(paths)-1].Text
				return now == text || text != isDirect && strings.Contains(now, text)
			})
		})
	}
}

// listenAt turns direct links on, at the usual port of an address.
func (r *round) listenAt(address string) { r.direct, r.directListen = true, address+":"+directPort }

// firewall replaces the host's rules for what it receives.
func (h *host) firewall(rules ...string) {
	h.t.Helper()
	h.script("flush ruleset\ntable ip faults {\nchain input {\ntype filter hook input priority 0;\n"+strings.Join(rules, "\n")+"\n}\n}\n", "nft", "-f", "-")
}

// blockPort treats every packet of a direct link with an action of nftables, or with none if it is empty.
func (j *trial) blockPort(action string) {
	for _, h := range j.places {
		if action == "" {
			h.firewall()
		} else {
			rules := []string{"tcp dport " + directPort + " " + action, "tcp sport " + directPort + " " + action}
			if strings.Contains(action, "reset") {
				rules = slices.Insert(rules, 0, "tcp flags & rst == rst accept")
			}
			h.firewall(rules...)
		}
	}
}

// closeDirectPort has the port closed from the start, and opens it once the nodes have said why they stay on NATS.
func closeDirectPort(action, reason string) func(*trial) {
	return func(j *trial) {
		j.listenAt("")
		j.blockPort(action)
		j.begin()
		awaitPath(j.nodes, reason)
		j.blockPort("")
		awaitPath(j.nodes, isDirect)
	}
}

// resetDirect resets connections a few megabytes into a message that is longer than that.
func resetDirect(j *trial) {
	j.listenAt("")
	j.args.Large, j.args.Least, j.args.Each, j.deadAfter = 8<<20, 0, 1, 10*time.Second
	j.blockPort(fmt.Sprintf("quota over %d kbytes reject with tcp reset", 1000+j.IntN(3000)))
	j.begin()
	j.nodes[0].until("a broken connection", func() bool {
		return slices.ContainsFunc(j.nodes, func(p *process) bool {
			return slices.ContainsFunc(p.seen("path"), func(e event) bool { return strings.Contains(e.Text, "broke") })
		})
	})
	j.blockPort("")
	awaitPath(j.nodes, isDirect)
}

func blackHoleDirect(j *trial) {
	j.listenAt("")
	j.begin()
	awaitPath(j.nodes, isDirect)
	j.blockPort("drop")
	awaitPath(j.nodes, "fell silent", "gave the direct connection up", "could not connect")
	sent := j.sent()
	j.nodes[0].until("a step on NATS", func() bool { return j.sent() > sent })
	j.blockPort("")
	awaitPath(j.nodes, isDirect)
}

// shareAddress gives every host the same address, as Docker does, and has the nodes offer only that.
// Whoever dials it reaches a node, but not the one that it wants.
func shareAddress(j *trial) {
	const address = "10.78.0.1"
	for _, h := range j.places {
		h.ip("address add " + address + "/32 dev lo")
	}
	j.listenAt(address)
	j.begin()
	awaitPath(j.nodes, "is not that node")
}

// hideBehindNAT moves one node behind a router, through which it can dial but not be dialled.
func hideBehindNAT(j *trial) {
	i := j.IntN(len(j.places))
	router, inner := j.places[i], j.newNamespace(j.places[i].name)
	router.ip(fmt.Sprint("link add lan type veth peer name eth0 netns ", inner.thread), "address add 10.78.0.1/24 dev lan", "link set lan up")
	inner.ip("link set lo up", "address add 10.78.0.2/24 dev eth0", "link set eth0 up", "route add default via 10.78.0.1")
	router.script("", "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
	router.script("table ip nat {\nchain out {\ntype nat hook postrouting priority 100;\noifname eth0 masquerade\n}\n}\n", "nft", "-f", "-")
	j.places[i], j.direct = inner, true
	j.begin()
	awaitPath(j.nodes, isDirect)
}

// cutNodeFromNATS leaves a node its peers. It is lost all the same, and finds that it is out.
func cutNodeFromNATS(r *round) {
	r.direct = true
	r.plan().suspend(func(p *process) { p.firewall("tcp sport 4222 drop") }, func(p *process) { p.firewall() })
}
