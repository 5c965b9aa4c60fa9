//go:build linux

package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// These run a real program on three hosts, in each of the ways that docs/hosts.md describes.

var misArgs = []string{"-ranks", "8", "-grid", "20"}

// misResult is what PETSc finds for that grid and number of ranks.
const misResult = "vertices 8000 edges 22800 ranks 8 rounds 2 set 3280 verified\n"

func TestProgramRunsOnThreeHosts(t *testing.T) {
	needSuite(t)
	bin := build(t, "../cmd/troupe", "../samples/mis")
	troupe, mis := filepath.Join(bin, "troupe"), append([]string{filepath.Join(bin, "mis")}, misArgs...)
	job := []string{"TROUPE_JOB=mis", "TROUPE_NODES=3"}

	ways := map[string]func(r *round, hosts []*host) []*process{
		"existing cluster": func(r *round, hosts []*host) (nodes []*process) {
			r.startCluster(0)
			for i, h := range hosts {
				nodes = append(nodes, h.start(h.name, append(r.natsEnv(i, 10*time.Second), job...), mis...))
			}
			return nodes
		},
		"troupe serve": func(_ *round, hosts []*host) (nodes []*process) {
			server := hosts[0].start("serve", nil, troupe, "serve", "-nodes", "3")
			server.until("its instructions", func() bool { return strings.Contains(server.output(), "# PowerShell") })
			paste, _, _ := strings.Cut(server.output(), "# PowerShell")
			for _, h := range hosts {
				nodes = append(nodes, h.start(h.name, nil, append([]string{"sh", "-c", paste + `exec "$@"`, "sh"}, mis...)...))
			}
			return nodes
		},
		"no separate server": func(_ *round, hosts []*host) (nodes []*process) {
			for _, h := range hosts {
				nodes = append(nodes, h.start(h.name, append(ownCluster(hosts), job...), mis...))
			}
			return nodes
		},
		"ssh": func(r *round, hosts []*host) []*process {
			launch := []string{troupe, "run", "-ssh", "ssh -F " + r.startSSH(hosts), "-hosts", "a,b,c"}
			return []*process{r.addHost("desk").start("launcher", nil, append(launch, mis...)...)}
		},
	}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRound(t, *seed)
			processes := way(r, []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")})
			succeed(processes...)
			results := 0
			for _, p := range processes {
				results += strings.Count(p.output(), misResult)
			}
			if results != 1 {
				t.Errorf("got %q %d times, want it once", misResult, results)
			}
		})
	}
}

// The node that crashes takes a third of the arbiter with it.
func TestProgramOutlivesAMemberOfItsOwnCluster(t *testing.T) {
	r := newRound(t, *seed)
	kmeans := []string{filepath.Join(build(t, "../samples/kmeans"), "kmeans"), "-ranks", "6", "-points", "20000", "-steps", "8"}
	hosts := []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}
	alone := hosts[0].start("alone", nil, kmeans...)
	succeed(alone)
	var nodes []*process
	for i, h := range hosts {
		env := append(ownCluster(hosts), "TROUPE_JOB=kmeans", "TROUPE_NODES=3", fmt.Sprint("TROUPE_NODE=", i), "TROUPE_DEAD_AFTER=2s")
		nodes = append(nodes, h.start(h.name, env, append(kmeans, "-crash", "4", "-wait", "10ms")...))
	}
	succeed(nodes[:2]...)
	if got := nodes[0].output(); !strings.Contains(got, "4 of 6 ranks are left") || !strings.Contains(got, alone.output()) {
		t.Errorf("want a loss, and then the centres\n%s", alone.output())
	}
}

// build returns a folder with the programs.
func build(t *testing.T, packages ...string) string {
	bin := t.TempDir()
	if out, err := exec.Command("go", append([]string{"build", "-o", bin}, packages...)...).CombinedOutput(); err != nil {
		t.Fatalf("go build: %v: %s", err, out)
	}
	return bin
}

// ownCluster returns the variables by which a program's copies on the hosts form a cluster.
func ownCluster(hosts []*host) []string {
	var routes []string
	for _, h := range hosts {
		routes = append(routes, h.address+":6222")
	}
	return []string{"TROUPE_CLUSTER_LISTEN=:6222", "TROUPE_ROUTES=" + strings.Join(routes, ","), "NATS_TOKEN=" + token, "TROUPE_DIRECT=1"}
}

// startSSH runs sshd on the hosts, with a key of its own, and returns a client's configuration file.
// Any wrapper is a command that runs sshd's.
func (r *round) startSSH(hosts []*host, wrapper ...string) string {
	const sshd = "/usr/sbin/sshd"
	needTools(r.T, "ssh", "ssh-keygen", sshd)
	key := filepath.Join(r.dir, "key") // the hosts' and the user's
	r.bridge.script("", "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		r.Fatal(err)
	}
	server := r.writeFile("sshd_config", fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %[1]s.pub\nStrictModes no\nPasswordAuthentication no\n"+
		"PermitUserRC no\nPidFile none\nSetEnv HOME=%s\n", key, r.dir))
	if out, err := exec.Command(sshd, "-t", "-f", server).CombinedOutput(); err != nil {
		r.Skipf("sshd cannot run here: %v: %s", err, out)
	}
	var client strings.Builder
	for _, h := range hosts {
		p := h.start("sshd of "+h.name, nil, append(slices.Clip(wrapper), sshd, "-D", "-e", "-f", server, "-o", "ListenAddress="+h.address)...)
		p.until("its start", func() bool { return strings.Contains(p.output(), "Server listening") })
		fmt.Fprintf(&client, "Host %s\nHostName %s\n", h.name, h.address)
	}
	fmt.Fprintf(&client, "Host *\nHostKeyAlias test\nIdentityFile %s\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %s\n",
		key, r.writeFile("known_hosts", "test "+string(public)))
	return r.writeFile("ssh_config", client.String())
}

func (r *round) writeFile(name, text string) string {
	path := filepath.Join(r.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		r.Fatal(err)
	}
	return path
}
