package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/deploy/exits"
	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/launch"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run a program as one job in several processes",
		ArgsUsage: "PROGRAM [ARGUMENT...]",
		Description: `Starts a NATS server with a random token, unless NATS_URL names one, and a copy of PROGRAM
for each node. Their output is passed on in whole lines, and node 0 gets standard input.
When one fails the others are ended, and its status is the exit status.

With -hosts, -hostfile or -rankfile the nodes start through ssh, one on each host, and with
-slurm through srun. PROGRAM must be at the same path there, unless -ship copies it.`,
		StopOnNthArg:              new(1), // what follows PROGRAM is its own
		HideHelpCommand:           true,   // a program may be called help
		DisableSliceFlagSeparator: true,
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "ranks", Aliases: []string{"n", "np"}, Usage: "run `N` ranks, if the program leaves its size open", DefaultText: "one a slot or CPU"},
			&cli.IntFlag{Name: "nodes", Usage: "run `K` processes", DefaultText: "1, or one a host"},
			&cli.BoolFlag{Name: "tag", Usage: "start each line of output with its node"},
			&cli.BoolFlag{Name: "survive", Usage: "keep the other nodes running when one fails, and fail only if all do"},
			&cli.IntFlag{Name: "restarts", Usage: "start a job that fails again, at most `N` times, without the hosts that are gone"},
			&cli.DurationFlag{Name: "grace", Usage: "give a node the time `D` between asking it to stop and killing it", Value: 3 * time.Second},
			&cli.BoolFlag{Name: "embed", Usage: "serve NATS from inside node 0, which saves its messages a hop"},
			&cli.BoolFlag{Name: "direct", Usage: "let busy nodes connect to each other over TCP; -direct=false keeps every message on NATS", DefaultText: "TROUPE_DIRECT, or else on unless NATS_URL names the server"},
			&cli.StringFlag{Name: "hosts", Usage: "run on the hosts in `LIST`, such as a,b or a:8,me@b:4 or n[08-10,12]"},
			&cli.StringFlag{Name: "hostfile", Usage: "run on the hosts in `FILE`, with lines such as \"a slots=8\" or \"a:8\"", TakesFile: true},
			&cli.StringFlag{Name: "rankfile", Usage: "place and pin ranks by `FILE`, with lines such as \"rank 0=a slot=1\"", TakesFile: true},
			&cli.BoolFlag{Name: "slurm", Usage: "run on the hosts and slots of this Slurm allocation, through srun"},
			&cli.BoolFlag{Name: "ship", Usage: "copy PROGRAM to the hosts that lack it"},
			&cli.StringSliceFlag{Name: "file", Usage: "ship the input file at `PATH` too", TakesFile: true},
			&cli.StringSliceFlag{Name: "env", Usage: "give every node the variable `NAME` as it is here, or NAME=VALUE"},
			&cli.StringFlag{Name: "ssh", Usage: "log in with `COMMAND`, which is split at spaces", Value: "ssh", Sources: cli.EnvVars("TROUPE_SSH")},
			&cli.StringFlag{Name: "listen", Usage: "serve NATS at `HOST:PORT`", DefaultText: "a free port on loopback, or with hosts on every interface"},
			&cli.StringFlag{Name: "job", Usage: "call the job `NAME`", DefaultText: "a random name"},
			&cli.BoolFlag{Name: "web", Usage: "serve the job's live page on loopback, and print its address"},
			&cli.StringFlag{Name: "profile", Usage: "write where the job's time went to `FILE`: text, .json, .html, or - for standard error", Sources: cli.EnvVars(profile.Variable), TakesFile: true},
			&cli.StringFlag{Name: "trace", Usage: "write a timeline of the whole run to `FILE`, as troupe trace does", TakesFile: true},
		},
		Action: run,
	}
}

// stopSignals end a command. One that the caller has ignored, as nohup does, stays ignored.
func stopSignals() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

func run(_ context.Context, cmd *cli.Command) (err error) {
	if !cmd.Args().Present() {
		return usageError(cmd, "name a program to run")
	}
	if value := cmd.Args().First(); cmd.IsSet("direct") && cmd.NArg() > 1 && (value == "true" || value == "false") {
		return usageError(cmd, "write -direct=%s: without the =, %[1]s is the program to run", value)
	}
	layout, err := readLayout(cmd)
	if err != nil {
		return err
	}
	env, err := sharedEnv(cmd)
	if err != nil {
		return err
	}
	records, err := readRecords(cmd, env)
	if err != nil {
		return err
	}
	// Task 0 says nothing, since it may be an interactive shell that runs this once.
	if copies, variable := jobenv.Copies(natsconn.Getenv); copies > 0 && natsconn.Getenv("SLURM_PROCID") != "0" {
		slog.Warn("troupe: each copy of \"troupe run\" starts a job of its own; run it once, without srun or mpirun", variable, copies)
	}
	signals := make(chan os.Signal, 64)
	signal.Notify(signals, stopSignals()...)
	launch.Notify(signals)
	defer signal.Stop(signals)

	job := launch.Job{
		Command: cmd.Args().Slice(),
		Carrier: launch.SSH{Command: strings.Fields(cmp.Or(strings.TrimSpace(cmd.String("ssh")), "ssh")), Silence: longestSilence(env)},
		Tag:     cmd.Bool("tag"),
		Survive: cmd.Bool("survive"),
		Grace:   cmd.Duration("grace"),
		Stdin:   os.Stdin,
		Stdout:  os.Stdout,
		Stderr:  os.Stderr,
		Signals: signals,
	}
	restarts := cmd.Int("restarts")
	switch {
	case restarts < 0:
		return usageError(cmd, "-restarts is %d: want 0 or more", restarts)
	case job.Grace < 0:
		return usageError(cmd, "-grace is %v: want a time such as 30s", job.Grace)
	case cmd.Bool("slurm"):
		job.Carrier = launch.Slurm{Survive: job.Survive || restarts > 0}
	}
	if job.Shipment, err = checkPrograms(cmd, job, layout); err != nil {
		return err
	}
	if job.Shipment != nil {
		defer job.Shipment.Close()
	}

	var address, port string // port is set if remote nodes must work out the address for themselves
	token := rand.Text()
	switch {
	case cmd.Bool("embed") && (layout.remote() || job.Survive || cmd.IsSet("listen")):
		return usageError(cmd, "-embed is for one host, and goes with neither -survive nor -listen")
	case cmd.Bool("embed"):
		if job.Hosted, err = launch.FreeAddress(); err != nil {
			return err
		}
		address = "nats://" + job.Hosted
	case natsconn.Getenv("NATS_URL") == "" || cmd.IsSet("listen"):
		listen := freeLoopbackPort
		if layout.remote() {
			listen = "0.0.0.0:0"
		}
		server, startErr := natsserver.Start(natsserver.Config{Listen: cmp.Or(cmd.String("listen"), listen), Token: token, StoreDir: natsconn.Getenv("TROUPE_STORE")})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		at, parseErr := url.Parse(server.URL())
		if parseErr != nil {
			return parseErr
		}
		if isWildcard(at.Hostname()) {
			port = at.Port()
			at.Host = net.JoinHostPort("127.0.0.1", port)
		}
		address = at.String()
	}
	if address != "" {
		env = append(env, connectTo(address, token)...)
		defer recordRun(layout.job.Name, access(env))()
	}
	env = append(env, directEnv(cmd, env, address != "")...)

	if cmd.Bool("web") {
		end, webErr := webBeside(access(env))
		if webErr != nil {
			return fmt.Errorf("-web: %w", webErr)
		}
		defer func() { end(err) }()
	}

	env = append(env, records.environ()...)
	if records.wanted() {
		finish, startErr := records.start(access(env), job.Hosted != "")
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, finish()) }()
	}

	a := attempts{job: job, layout: layout, env: env, port: port}
	return a.run(restarts)
}

// lookUp returns the value that a node gets for a variable.
func lookUp(env []string, name string) string {
	for _, variable := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// longestSilence returns how long the nodes bear being cut off from NATS.
func longestSilence(env []string) time.Duration {
	deadAfter, _ := time.ParseDuration(lookUp(env, "TROUPE_DEAD_AFTER")) // the nodes report a mistake
	return 6 * cmp.Or(deadAfter, 10*time.Second)
}

// directEnv returns the variable that turns direct links on or off, unless the one in env is to stand.
func directEnv(cmd *cli.Command, env []string, ownServer bool) []string {
	switch {
	case cmd.IsSet("direct") && !cmd.Bool("direct"):
		return []string{"TROUPE_DIRECT=0"}
	case cmd.IsSet("direct") || ownServer && lookUp(env, "TROUPE_DIRECT") == "":
		return []string{"TROUPE_DIRECT=1"}
	}
	return nil
}

// connectTo returns the variables that name one server, and blank any others that the user has set.
func connectTo(server, token string) []string {
	var env []string
	for _, name := range natsconn.VariableNames {
		env = append(env, name+"=")
	}
	return append(env, "NATS_URL="+server, "NATS_TOKEN="+token)
}

// access returns those of the nodes' variables by which a tool reaches them. Of two, the later counts.
func access(env []string) natsconn.Variables {
	vars := natsconn.Variables{}
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); name == "TROUPE_NAMESPACE" || slices.Contains(natsconn.VariableNames, name) {
			vars[name] = value
		}
	}
	return vars
}

// checkPrograms finds out once what every node would fail on, and returns what is to be shipped, if anything.
func checkPrograms(cmd *cli.Command, job launch.Job, l layout) (*launch.Shipment, error) {
	program, files := job.Command[0], cmd.StringSlice("file")
	if l.remote() {
		if err := checkProgram(job.Carrier.Program()); err != nil {
			return nil, err
		}
	}
	if l.local() {
		if err := checkProgram(program); err != nil {
			return nil, err
		}
	}
	if !cmd.Bool("ship") && len(files) == 0 {
		return nil, nil
	}
	// A program for other hosts need not be one that this host could run.
	if path, err := exec.LookPath(program); err == nil {
		program = path
	} else if info, err := os.Stat(program); err != nil || info.IsDir() || strings.HasSuffix(program, ".go") {
		return nil, checkProgram(program)
	}
	shipment, err := launch.NewShipment(program, files)
	if err != nil {
		return nil, fmt.Errorf("read what is to be shipped: %w", err)
	}
	return shipment, nil
}

func checkProgram(program string) error {
	_, err := exec.LookPath(program)
	if err == nil {
		return nil
	}
	info, statErr := os.Stat(program)
	if statErr != nil {
		return &launch.ExitError{Status: 127, Reason: err.Error()}
	}
	if info.IsDir() || strings.HasSuffix(program, ".go") {
		return &launch.ExitError{Status: 126, Reason: fmt.Sprintf(`%q is not a program: make one with "go build", and name that`, program)}
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, exec.ErrDot) {
		return &launch.ExitError{Status: 127, Reason: fmt.Sprintf("%v: for the one in this folder, write .%c%s", err, os.PathSeparator, program)}
	}
	return &launch.ExitError{Status: 126, Reason: err.Error()}
}

var (
	busVariables = []string{"TROUPE_NAMESPACE", "TROUPE_VIA_NATS", "TROUPE_DEAD_AFTER", "TROUPE_MAX_MESSAGE", "TROUPE_MAILBOX_BYTES", "TROUPE_DIRECT", "TROUPE_DIRECT_LISTEN"}
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// sharedEnv returns the variables that all nodes get. It lists unset ones too, as empty, so that a
// host's login files cannot make its node differ from the rest.
func sharedEnv(cmd *cli.Command) ([]string, error) {
	env := []string{"TROUPE_LISTEN=", "TROUPE_CLUSTER_LISTEN=", "TROUPE_ROUTES="}
	for _, name := range slices.Concat(natsconn.VariableNames, busVariables) {
		env = append(env, name+"="+os.Getenv(name))
	}
	for _, variable := range cmd.StringSlice("env") {
		name, value, set := strings.Cut(variable, "=")
		if !variableName.MatchString(name) {
			return nil, usageError(cmd, "-env: %q is not a variable's name", name)
		}
		if !set {
			if value, set = os.LookupEnv(name); !set {
				return nil, usageError(cmd, "-env: %s is not set here", name)
			}
		}
		env = append(env, name+"="+value)
	}
	// A program built with an earlier release would warn of those that it does not know.
	return append(env, jobenv.WarnOfUnknown(slices.Concat(os.Environ(), env))+" TROUPE_ATTEMPT "+exits.Variable+" "+inspect.RunVariable), nil
}

func isWildcard(host string) bool { return net.ParseIP(host).IsUnspecified() }
