//go:build unix

package main

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// startSSHD serves ssh on loopback with keys of its own, and returns the flags that make every host
// name lead there. The test holds the port and starts a real sshd for each connection, as inetd does.
func startSSHD(t *testing.T) []string {
	t.Helper()
	tools := map[string]string{}
	for _, name := range []string{"ssh", "ssh-keygen", "/usr/sbin/sshd"} {
		var err error
		if tools[filepath.Base(name)], err = exec.LookPath(name); err != nil {
			t.Skipf("OpenSSH is not installed: %v", err)
		}
	}
	dir := t.TempDir()
	key := filepath.Join(dir, "key") // the host's and the user's
	if out, err := exec.Command(tools["ssh-keygen"], "-q", "-t", "ed25519", "-N", "", "-f", key).CombinedOutput(); err != nil {
		t.Fatalf("ssh-keygen: %v: %s", err, out)
	}
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		t.Fatal(err)
	}
	serverConfig := writeFile(t, fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %[1]s.pub\nStrictModes no\nPasswordAuthentication no\n"+
		"PermitUserRC no\nSetEnv HOME=%s GORACE=atexit_sleep_ms=0\n", key, dir))
	if out, err := exec.Command(tools["sshd"], "-t", "-f", serverConfig).CombinedOutput(); err != nil {
		t.Skipf("sshd cannot run here: %v: %s", err, out)
	}

	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(func() {
		l.Close()
		wg.Wait()
	})
	wg.Go(func() {
		for conn, err := l.AcceptTCP(); err == nil; conn, err = l.AcceptTCP() {
			socket, err := conn.File()
			conn.Close()
			if err != nil {
				t.Error(err)
				return
			}
			sshd := exec.CommandContext(t.Context(), tools["sshd"], "-i", "-f", serverConfig, "-E", filepath.Join(dir, "log"))
			sshd.Stdin, sshd.Stdout = socket, socket
			if err := sshd.Start(); err == nil {
				wg.Go(func() { _ = sshd.Wait() }) // it fails whenever its client is killed
			}
			socket.Close()
		}
	})
	clientConfig := writeFile(t, fmt.Sprintf("Host stranger\nUser no-such-user\nHost *\nHostName 127.0.0.1\nPort %d\nHostKeyAlias test\n"+
		"IdentityFile %s\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %s\nKexAlgorithms curve25519-sha256\n",
		l.Addr().(*net.TCPAddr).Port, key, writeFile(t, "test "+string(public))))
	return []string{"-ssh", tools["ssh"] + " -F " + clientConfig, "-listen", "127.0.0.1:0"}
}

func overSSH(t *testing.T, args ...string) *process {
	t.Helper()
	return troupe(t, append(append([]string{"run"}, startSSHD(t)...), args...)...)
}

func TestTokenIsOnNoCommandLine(t *testing.T) {
	t.Parallel()
	needTools(t, "ps")
	p := withEndlessInput(overSSH(t, "-hosts", "alpha,beta", "sh", "-c", `echo "token $NATS_TOKEN."; sleep 100`)).start()
	token := p.await(2, `token (\w{20,})\.`)[0]
	all, err := exec.Command("ps", "-A", "-ww", "-o", "args").Output()
	if err != nil || !strings.Contains(string(all), "alpha") {
		t.Fatalf("ps does not show ssh: %v", err)
	}
	if strings.Contains(string(all), token) {
		t.Error("ps shows the token")
	}
}

func TestHostThatRefusesTheLoginEndsTheJob(t *testing.T) {
	t.Parallel()
	p := overSSH(t, "-survive", "-hosts", "alpha,stranger", "sh", "-c", `echo "pid $$ "; exec sleep 100`)
	p.expect(255, "Permission denied", "cannot start node 1 on stranger")
	expectGone(t, p.await(0, `pid (\d+) `))
}

func TestProgramMissingOnAHostIsExplained(t *testing.T) {
	t.Parallel()
	overSSH(t, "-hosts", "alpha", "./no-such-program").expect(127, "node 0 on alpha", "same path on every host")
}

func TestRemoteNodesStartInTheLaunchersFolder(t *testing.T) {
	t.Parallel()
	p := overSSH(t, "-hosts", "alpha", "cat", "file")
	p.cmd.Dir = filepath.Dir(writeFile(t, "found"))
	expectLines(t, p.expect(0), "found")
}

func TestSubstituteForSSHSignalsNoOtherNode(t *testing.T) {
	t.Parallel()
	needTools(t, "setsid")
	// Unlike sshd, it leaves all the nodes in one process group.
	substitute := writeFile(t, `for last; do :; done; sh -c "$last"; exit $?`)
	p := troupe(t, "run", "-ssh", "sh "+substitute, "-listen", "127.0.0.1:0", "-hosts", "a,b,c", "sh", "-c", "sleep 0.$TROUPE_NODE; echo $TROUPE_NODE")
	expectLines(t, p.expect(0), "0", "1", "2")
}

func TestRemoteNodesCallTheAddressThatSSHCameFrom(t *testing.T) {
	t.Parallel()
	p := overSSH(t, "-listen", ":0", "-hosts", "alpha", "sh", "-c", `echo "$NATS_URL"`)
	if got := p.expect(0); !strings.HasPrefix(got, "nats://127.0.0.1:") {
		t.Errorf("NATS_URL is %s", got)
	}
}

func TestSharedConnectionDoesNotHoldTheLauncher(t *testing.T) {
	t.Parallel()
	sockets, err := os.MkdirTemp("/tmp", "") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(sockets)
	flags := startSSHD(t)
	prependConfig(t, flags, "ControlMaster auto\nControlPath "+sockets+"/%n\n")
	p := troupe(t, slices.Concat([]string{"run", "-hosts", "alpha"}, flags, []string{"echo", "done"})...)
	expectLines(t, withEndlessInput(p).expect(0), "done")
}

// prependConfig adds to the client's configuration in the flags of startSSHD.
func prependConfig(t *testing.T, flags []string, lines string) {
	t.Helper()
	ssh, file, _ := strings.Cut(flags[1], " -F ")
	config, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	flags[1] = ssh + " -F " + writeFile(t, lines+string(config))
}

func TestLoginThatIsDroppedIsTriedAgain(t *testing.T) {
	t.Parallel()
	flags := startSSHD(t)
	// The first two connections are closed before any greeting, as sshd does past MaxStartups.
	ssh, turns := flags[1], t.TempDir()
	flags[1] = "sh " + writeFile(t, fmt.Sprintf(`for n in 1 2; do mkdir %s/$n 2>/dev/null && exec %s -o ProxyCommand=true "$@"; done; exec %[2]s "$@"`, turns, ssh))
	p := troupe(t, slices.Concat([]string{"run", "-hosts", "alpha"}, flags, []string{"echo", "done"})...)
	expectLines(t, p.expect(0, "trying again"), "done")
}

// withHost returns a launcher whose one host is this one's shell, after a line of script.
func withHost(t *testing.T, setUp string, args ...string) *process {
	t.Helper()
	needTools(t, "setsid")
	substitute := writeFile(t, setUp+"\n"+`for last; do :; done; exec sh -c "$last"`)
	return troupe(t, append([]string{"run", "-ssh", "sh " + substitute, "-hosts", "alpha"}, args...)...)
}

// replace returns the line of script that puts a script in a tool's place.
func replace(t *testing.T, tool, script string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, tool), []byte("#!/bin/sh\nPATH=${PATH#*:}\n"+script+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	return "PATH=" + dir + ":$PATH;"
}

func TestNodeWithInputEndsWhenItsCarrierIsKilled(t *testing.T) {
	t.Parallel()
	needTools(t, "setsid")
	substitute := writeFile(t, `for last; do :; done; CARRIER=$$ sh -c "$last"; exit $?`)
	p := withEndlessInput(troupe(t, "run", "-ssh", "sh "+substitute, "-hosts", "alpha", "sh", "-c", `echo "pid $CARRIER pid $$ ."; exec sleep 100`)).start()
	pids := p.await(2, `pid (\d+) `)
	kill(t, pids[0], syscall.SIGKILL)
	p.expect(137)
	expectGone(t, pids)
}

func TestLinkLocalAddressMakesAURL(t *testing.T) {
	t.Parallel()
	p := withHost(t, "export SSH_CONNECTION='fe80::1%eth0 50000 fe80::2%eth0 22'", "sh", "-c", `printf %s "$NATS_URL"`)
	if u, err := url.Parse(p.expect(0)); err != nil || u.Hostname() != "fe80::1%eth0" || u.Port() == "" {
		t.Errorf("got %v, %v", u, err)
	}
}

func TestSleepNeedNotKnowFractions(t *testing.T) {
	t.Parallel()
	whole := replace(t, "sleep", `case $1 in *.*) echo "sleep: invalid number" >&2; exit 1;; esac; exec sleep "$1"`)
	p := withHost(t, whole, "sh", "-c", `trap '' TERM; sleep 100 & echo "pid $! ."; exit 7`)
	if p.expect(7); strings.Contains(p.stderr.String(), "invalid") {
		t.Errorf("printed %s", &p.stderr)
	}
	expectGone(t, p.await(1, `pid (\d+) `))
}

func TestSSHBearsAsMuchSilenceAsTheJob(t *testing.T) {
	t.Parallel()
	flags := startSSHD(t)
	ssh := flags[1]
	flags[1] = "sh " + writeFile(t, fmt.Sprintf(`%s -G "$@" | grep serveralive >&2; exec %[1]s "$@"`, ssh))
	p := troupe(t, slices.Concat([]string{"run", "-hosts", "alpha", "-env", "TROUPE_DEAD_AFTER=5m"}, flags, []string{"true"})...)
	p.expect(0, "serveraliveinterval 15\n", "serveralivecountmax 120\n")
}

// In a container the shell may be process 1, and "kill -1" would reach every process there.
func TestShellThatIsProcessOneLeadsAnotherGroup(t *testing.T) {
	t.Parallel()
	const container = "unshare --pid --fork --kill-child --mount-proc "
	if out, err := exec.Command("sh", "-c", container+"ps").CombinedOutput(); err != nil {
		t.Skipf("cannot make a namespace: %v: %s", err, out)
	}
	p := withHost(t, `for last; do :; done; exec `+container+`setsid sh -c "$last"`, "sh", "-c", `ps -o pgid= -p $$`)
	if group := p.expect(0); number(strings.TrimSpace(group)) <= 1 {
		t.Errorf("the node's group is %q", group)
	}
}
