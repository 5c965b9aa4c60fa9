//go:build linux

package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// These start jobs with "troupe run" on hosts that have nothing of the launcher's.

func TestLauncher(t *testing.T) {
	needSuite(t)
	bin := build(t, "../cmd/troupe", "../samples/mis")
	for name, test := range map[string]func(*round, string){
		"ship": testShip, "jump host": testJumpHost, "slurm": testSlurm, "README": testREADME, "sbatch script": testSbatchScript,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRound(t, *seed), bin)
		})
	}
}

// withOwn returns a command that runs another with empty folders of its own in place of these.
func (r *round) withOwn(folders ...string) []string {
	needTools(r.T, "unshare", "mount")
	script := ""
	for _, folder := range folders {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			r.Fatal(err)
		}
		script += "mount -t tmpfs tmpfs '" + folder + "' && "
	}
	if out, err := exec.Command("unshare", "-m", "sh", "-c", script+"true").CombinedOutput(); err != nil {
		r.Skipf("cannot mount: %v: %s", err, out)
	}
	return []string{"unshare", "-m", "sh", "-c", script + `exec "$@"`, "sh"}
}

func (p *process) expect(text string, times int) {
	p.t.Helper()
	if got := strings.Count(p.output(), text); got != times {
		p.t.Errorf("%s printed %q %d times, want %d", p.name, text, got, times)
	}
}

func testShip(r *round, bin string) {
	hosts, desk, inputs := []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}, r.addHost("desk"), filepath.Join(r.dir, "inputs")
	ssh := "ssh -F " + r.startSSH(hosts, r.withOwn(bin, inputs, filepath.Join(r.dir, ".cache"))...)
	run := func(name string, args ...string) *process {
		return desk.start(name, nil, append([]string{filepath.Join(bin, "troupe"), "run", "-ssh", ssh + " -o ConnectTimeout=10", "-hosts", "a:3,b:3,c:2"}, args...)...)
	}
	mis := append([]string{filepath.Join(bin, "mis")}, misArgs...)

	if p := run("without -ship", mis...); p.wait() == nil || !strings.Contains(p.output(), "unless -ship copies it") {
		r.Fatal("the hosts have the program already")
	}
	for _, copies := range []int{3, 0} {
		p := run("with -ship", append([]string{"-ship"}, mis...)...)
		succeed(p)
		p.expect(misResult, 1)
		p.expect("copying", copies)
	}
	graph := r.writeFile("inputs/square.txt", "0 1\n1 2\n2 3\n3 0\n")
	p := run("with -file", "-ship", "-file", graph, mis[0], "-ranks", "3", graph)
	succeed(p)
	p.expect("vertices 4 edges 4 ranks 3", 1)

	if testing.Short() {
		return
	}
	// The hosts have mis only in their caches, and the job's size is that of all three hosts' slots.
	script := r.program(strings.Replace(firstAttemptWaits, `"$@"`, `~/.cache/troupe/copies/*/mis -grid 20`, 1))
	r.loseHost(run("with -restarts", "-restarts", "1", "-grace", "0s", "-ship", script), hosts[1])
}

func testJumpHost(r *round, bin string) {
	// The jump host has sshd's usual limit on logins under way. All names lead to the other host, which has none.
	hosts := []*host{r.addHost("jump"), r.addHost("a")}
	config, err := os.ReadFile(r.startSSH(hosts, "sh", "-c", `case $* in *=`+hosts[0].address+`) exec "$@";; esac; exec "$@" -o MaxStartups=100`, "sh"))
	if err != nil {
		r.Fatal(err)
	}
	ssh := "ssh -F " + r.writeFile("jump_config", "KexAlgorithms curve25519-sha256\nHost n*\nProxyJump jump\nHostName "+hosts[1].address+"\n"+string(config))
	p := r.addHost("desk").start("launcher", nil, filepath.Join(bin, "troupe"), "run", "-ssh", ssh, "-hosts", "n[1-24]", "echo", "arrived")
	succeed(p)
	p.expect("arrived", 24)
	r.Logf("%d logins were tried again", strings.Count(p.output(), "trying again"))
}

// startSlurm runs a controller on desk and a daemon on each host, and returns the variables of their
// clients. Only the round's own network reaches them, so they do without authentication.
func (r *round) startSlurm(desk *host, hosts []*host, wrapper []string) []string {
	needTools(r.T, "slurmctld", "slurmd", "sbatch", "srun", "sinfo", "ps")
	name, err := os.Hostname()
	if err != nil {
		r.Fatal(err)
	}
	name, _, _ = strings.Cut(name, ".")
	config := fmt.Sprintf(`ClusterName=test
SlurmctldHost=%s(%s)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=%[3]s/state
SlurmctldPidFile=%[3]s/slurmctld.pid
SlurmdSpoolDir=%[3]s/spool-%%n
SlurmdPidFile=%[3]s/%%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
`, name, desk.address, r.dir)
	for _, h := range hosts {
		config += fmt.Sprintf("NodeName=%s NodeAddr=%s CPUs=16\n", h.name, h.address)
	}
	r.writeFile("cgroup.conf", "CgroupPlugin=cgroup/v1\n") // which is not used, and unlike v2 asks nothing of systemd
	env := []string{"SLURM_CONF=" + r.writeFile("slurm.conf", config), "HOME=" + r.dir}
	controller := desk.start("slurmctld", env, "slurmctld", "-D")
	controller.until("its start", func() bool { return strings.Contains(controller.output(), "Running as primary") })
	for _, h := range hosts {
		h.start("slurmd of "+h.name, env, append(wrapper[:len(wrapper):len(wrapper)], "slurmd", "-D", "-N", h.name)...)
	}
	controller.until("its hosts", func() bool {
		sinfo := exec.Command("sinfo", "--noheader", "--format=%t %D")
		var out []byte
		sinfo.Env = env
		desk.inside(func() { out, _ = sinfo.Output() })
		return string(out) == fmt.Sprintln("idle", len(hosts))
	})
	return env
}

// firstAttemptWaits is a script that runs its arguments only in a job's second attempt. In the first it
// runs until one of the hosts is lost.
const firstAttemptWaits = `[ $TROUPE_ATTEMPT = 1 ] || exec "$@"; echo waiting; [ $TROUPE_NODE = 0 ] || exec sleep 1000; read -r word; exit 3`

// loseHost cuts a host off from a job that runs firstAttemptWaits and then mis, which must keep its size.
func (r *round) loseHost(launcher *process, lost *host) {
	launcher.until("the nodes' start", func() bool { return strings.Count(launcher.output(), "waiting") == 3 })
	r.partition(lost)
	launcher.tell("fail")
	succeed(launcher)
	launcher.expect(lost.name+" cannot be reached", 1)
	launcher.expect(misResult, 1)
}

func testSlurm(r *round, bin string) {
	hosts, desk := []*host{r.addHost("n08"), r.addHost("n09"), r.addHost("n10")}, r.addHost("desk")
	env := r.startSlurm(desk, hosts, r.withOwn(filepath.Join(r.dir, ".cache"), "/sys/fs/cgroup"))
	troupe, mis := filepath.Join(bin, "troupe"), filepath.Join(bin, "mis")
	run := func(name string, args ...string) *process {
		return desk.start(name, env, append([]string{"salloc", "--nodes=3", "--ntasks=8", "--no-kill", troupe, "run", "-slurm"}, args...)...)
	}

	// "sbatch --wait" looks at the job too seldom.
	script := r.writeFile("job.sh", fmt.Sprintf("#!/bin/sh\n#SBATCH --nodes=3\n#SBATCH --ntasks=8\n%s run -slurm -ship %s -grid 20\necho status $?\n", troupe, mis))
	out := r.writeFile("out", "")
	succeed(desk.start("sbatch", env, "sbatch", "--output="+out, script))
	p := desk.start("the batch job", nil, "tail", "-n", "+1", "-f", out)
	p.until("the end", func() bool { return strings.Contains(p.output(), "status ") })
	p.expect("status 0\n", 1)
	p.expect(misResult, 1)
	p.expect("copying", 3)

	p = desk.start("plain srun", env, "srun", "--ntasks=2", mis, "-grid", "3")
	succeed(p)
	p.expect("a job of its own", 2)

	p = desk.start("variables", append(slices.Clip(env), "node=a", "file=b", "line=c"),
		"salloc", "--nodes=3", troupe, "run", "-slurm", "-ship", "-env", "store=d", r.program(`echo "got $node $file $line $store"`))
	succeed(p)
	p.expect("got a b c d\n", 3)

	p = run("-survive", "-survive", "sh", "-c", `[ $TROUPE_NODE = 0 ] || kill -9 $$; read -r word; echo "got $word"`)
	p.until("the failures", func() bool { return strings.Count(p.output(), "signal 9") == 2 })
	p.tell("input")
	succeed(p)
	p.expect("got input\n", 1)
	p.expect("without nodes 1-2", 1)

	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		p = run(sig.String(), "-grace", "1s", "sh", "-c", `trap 'echo "got USR1"' USR1; trap '' TERM; echo "pid $$"; while :; do sleep 1; done`)
		p.until("the nodes' start", func() bool { return strings.Count(p.output(), "pid ") == 3 })
		launcher := p.child()
		_ = launcher.Signal(syscall.SIGUSR1)
		p.until("the signals", func() bool { return strings.Count(p.output(), "got USR1") == 3 })
		if _ = launcher.Signal(sig); p.wait() == nil && sig != syscall.SIGKILL { // after which salloc has status 0
			r.Error("a job that was stopped has succeeded")
		}
		for _, pid := range regexp.MustCompile(`pid (\d+)`).FindAllStringSubmatch(p.output(), -1) {
			succeed(desk.start("the wait for a node's end", nil, "tail", "-s", "0.05", "--pid", pid[1], "-f", os.DevNull))
		}
	}

	if !testing.Short() {
		r.loseHost(run("-restarts", "-restarts", "1", "-grace", "0s", "-ship", r.program(firstAttemptWaits), mis, "-grid", "20"), hosts[1])
	}
}

// inDocs returns the one text that matches pattern in the pages that match glob.
func (r *round) inDocs(glob, pattern string) string {
	pages, _ := filepath.Glob(glob) // the pattern is valid
	var found []string
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			r.Fatal(err)
		}
		found = append(found, regexp.MustCompile(pattern).FindAllString(string(text), -1)...)
	}
	if len(found) != 1 {
		r.Fatalf("%s has %q, want one match of %s", glob, found, pattern)
	}
	return found[0]
}

// testREADME runs the command that takes a clone to three hosts, as it stands and in its form for Slurm.
func testREADME(r *round, _ string) {
	needTime(r.T)
	const sshHosts = "-hosts a,b,c"
	command := r.inDocs("../README.md", `(?m)^.*go build.* && .*`+sshHosts+`.*$`)
	// This fetches the modules, which the desk cannot reach, and may take longer than the suite's patience.
	compile := exec.Command("go", "build", "../cmd/troupe", "../samples/mis")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := compile.CombinedOutput(); err != nil {
		r.Fatalf("go build: %v: %s", err, out)
	}
	goEnv := slices.DeleteFunc(os.Environ(), func(v string) bool { return !regexp.MustCompile(`^(GO|XDG_|HOME=)`).MatchString(v) })

	hosts, desk := []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}, r.addHost("desk")
	ownCache := r.withOwn(filepath.Join(r.dir, ".cache"), "/sys/fs/cgroup")
	inClone := slices.Concat(r.withOwn("../bin"), []string{"sh", "-c", `cd .. && exec "$@"`, "sh"})
	r.Cleanup(func() { _ = os.Remove("../bin") }) // unless the user has files there

	p := desk.start("by ssh", append(goEnv, "TROUPE_SSH=ssh -F "+r.startSSH(hosts, ownCache...)), slices.Concat(inClone, []string{"sh", "-c", command})...)
	succeed(p)
	p.expect("copying", 3)
	p.expect(" verified\n", 1)

	// Nodes inherit the launcher's variables under Slurm, and must not use the real cache folder.
	slurm := r.startSlurm(desk, hosts, ownCache)
	command = strings.Replace(strings.Replace(command, sshHosts, "-slurm", 1), "&& ", "&& XDG_CACHE_HOME="+filepath.Join(r.dir, ".cache")+" ", 1)
	p = desk.start("by Slurm", slices.Concat(slurm, goEnv), slices.Concat(inClone, []string{"salloc", "--nodes=3", "sh", "-c", command})...)
	succeed(p)
	p.expect("copying", 3)
	p.expect(" verified\n", 1)
}

// testSbatchScript submits the script that the docs give to copy, with mis as its program.
func testSbatchScript(r *round, bin string) {
	script := r.inDocs("../docs/*.md", `(?m)^ *#!/bin/sh\n( *#SBATCH .*\n)+.*\n`)
	r.writeFile("job.sh", regexp.MustCompile(`(?m)^ +`).ReplaceAllString(script, ""))
	if err := os.Symlink(filepath.Join(bin, "mis"), filepath.Join(r.dir, "prog")); err != nil {
		r.Fatal(err)
	}
	hosts, desk := []*host{r.addHost("n1"), r.addHost("n2"), r.addHost("n3"), r.addHost("n4")}, r.addHost("desk")
	env := append(r.startSlurm(desk, hosts, r.withOwn("/sys/fs/cgroup")), "PATH="+bin+":"+os.Getenv("PATH"))
	// "sbatch --wait" looks at the job too seldom.
	const submit = `cd && sbatch job.sh || exit; while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done; scontrol show job; cat slurm-*.out`
	p := desk.start("sbatch", env, "sh", "-c", submit)
	succeed(p)
	p.expect("JobState=COMPLETED", 1)
	p.expect(" ranks 64 ", 1)
	p.expect(" verified\n", 1)
	p.expect("attempt", 0)
}

// program returns the path of a shell script.
func (r *round) program(script string) string {
	path := r.writeFile("script", "#!/bin/sh\n"+script+"\n")
	if err := os.Chmod(path, 0o700); err != nil {
		r.Fatal(err)
	}
	return path
}

// child returns the process's only child.
func (p *process) child() *os.Process {
	p.t.Helper()
	out, _ := exec.Command("ps", "-o", "pid=", "--ppid", fmt.Sprint(p.cmd.Process.Pid)).Output()
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil || pid <= 1 {
		p.t.Fatalf("the children of %s are %q", p.name, out)
	}
	child, _ := os.FindProcess(pid) // it fails only on Windows
	return child
}
