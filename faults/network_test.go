//go:build linux

package faults

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A network is hosts on one bridge, which has a namespace of its own.
type network struct {
	t      *testing.T
	dir    string
	bridge *host
	hosts  []*host
}

// A host is a network namespace. A thread lives in it, and starts its processes, which the kernel
// kills when that thread ends. So nothing outlives the suite, however that ends.
type host struct {
	*network
	name, address string
	port          string // its link's end at the bridge
	thread        int
	work          chan func()
}

func needTools(t *testing.T, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("a tool is not installed: %v", err)
		}
	}
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	needSuite(t)
	n := &network{t: t, dir: t.TempDir()}
	n.bridge = n.newNamespace("bridge")
	n.bridge.ip("link add br0 type bridge", "link set br0 up")
	return n
}

func (n *network) newNamespace(name string) *host {
	n.t.Helper()
	h := &host{network: n, name: name, work: make(chan func())}
	entered := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so the thread ends with this goroutine
		h.thread = syscall.Gettid()
		entered <- syscall.Unshare(syscall.CLONE_NEWNET)
		for f := range h.work {
			f()
		}
	}()
	n.t.Cleanup(func() { close(h.work) })
	if err := <-entered; err != nil {
		n.t.Skipf("cannot make a network namespace: %v", err)
	}
	return h
}

// addHost connects a new host. Neighbours know each other for good, so a partition that ends is not
// prolonged by address resolution.
func (n *network) addHost(name string) *host {
	n.t.Helper()
	h, number := n.newNamespace(name), len(n.hosts)+1
	h.address, h.port = fmt.Sprintf("10.77.0.%d", number), fmt.Sprintf("port%d", number)
	n.hosts = append(n.hosts, h)
	const mostHosts, hardware = 24, "02:00:00:00:00:%02x"
	n.bridge.ip(fmt.Sprintf("link add %s type veth peer name eth0 address "+hardware+" netns %d", h.port, number, h.thread),
		"link set "+h.port+" master br0 up")
	commands := []string{"link set lo up", "address add " + h.address + "/24 dev eth0", "link set eth0 up"}
	for other := 1; other <= mostHosts; other++ {
		commands = append(commands, fmt.Sprintf("neighbour add 10.77.0.%d lladdr "+hardware+" dev eth0", other, other))
	}
	h.ip(commands...)
	return h
}

// inside runs f on the host: sockets that it opens and processes that it starts are the host's.
func (h *host) inside(f func()) {
	done := make(chan struct{})
	h.work <- func() {
		defer close(done)
		f()
	}
	<-done
}

func (h *host) script(input, tool string, args ...string) {
	h.t.Helper()
	cmd := exec.Command(tool, args...)
	cmd.Stdin = strings.NewReader(input)
	var (
		out []byte
		err error
	)
	if h.inside(func() { out, err = cmd.CombinedOutput() }); err != nil {
		h.t.Fatalf("%s on %s: %v: %s\n%s", tool, h.name, err, out, input)
	}
}

func (h *host) ip(commands ...string) {
	h.t.Helper()
	h.script(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
}

// filter replaces the bridge's rules, all at once.
func (n *network) filter(rules ...string) {
	n.t.Helper()
	n.bridge.script("flush ruleset\ntable bridge faults {\nchain forward {\ntype filter hook forward priority 0;\n"+
		strings.Join(rules, "\n")+"\n}\n}\n", "nft", "-f", "-")
}

// partition silently drops all packets between some hosts and the rest, until heal.
func (n *network) partition(side ...*host) {
	n.t.Helper()
	var addresses []string
	for _, h := range side {
		addresses = append(addresses, h.address)
	}
	set := "{ " + strings.Join(addresses, ", ") + " }"
	n.filter("ip saddr "+set+" ip daddr != "+set+" drop", "ip saddr != "+set+" ip daddr "+set+" drop")
}

// lose drops a share of the packets to and from some hosts, until heal.
func (n *network) lose(percent int, hosts ...*host) {
	n.t.Helper()
	var rules []string
	for _, h := range hosts {
		for _, end := range []string{"iifname", "oifname"} {
			rules = append(rules, fmt.Sprintf("%s %q numgen random mod 100 < %d drop", end, h.port, percent))
		}
	}
	n.filter(rules...)
}

func (n *network) heal() {
	n.t.Helper()
	n.filter()
}

// delay holds back every packet to and from the host. It does so in a process between two taps, since
// not every kernel has netem. Call it before the host has connections.
func (h *host) delay(d time.Duration) {
	h.t.Helper()
	needTools(h.t, "vde_switch", "wirefilter")
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		h.t.Skipf("no tap devices: %v", err)
	}
	near, far, side := "near"+h.port, "far"+h.port, "side"+h.port
	h.bridge.ip("tuntap add "+near+" mode tap", "tuntap add "+far+" mode tap", "link add "+side+" type bridge", "link set "+side+" up",
		"link set "+h.port+" master "+side, "link set "+near+" master "+side+" up", "link set "+far+" master br0 up")
	socket := filepath.Join(h.dir, h.port)
	hub := h.bridge.start("hub of "+h.name, nil, "vde_switch", "--hub", "--tap", near, "--sock", socket)
	hub.until("its socket", func() bool {
		conn, err := net.Dial("unix", filepath.Join(socket, "ctl"))
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	h.bridge.start("wire of "+h.name, nil, "wirefilter", "-v", socket+":tap://"+far, "-d", fmt.Sprint(d.Milliseconds()))
}

func hostsOf(processes []*process) []*host {
	var hosts []*host
	for _, p := range processes {
		if !slices.Contains(hosts, p.host) {
			hosts = append(hosts, p.host)
		}
	}
	return hosts
}
