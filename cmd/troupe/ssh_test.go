//go:build unix

package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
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
	if _, err := exec.LookPath("ps"); err != nil {
		t.Skip(err)
	}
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
	if _, err := exec.LookPath("setsid"); err != nil {
		t.Skip(err)
	}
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
