package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:  "serve",
		Usage: "run a NATS server, and print what to paste on the other hosts",
		Description: `Serves until it is interrupted. The token is NATS_TOKEN, or else a random one.
With NATS_CERT and NATS_KEY the server uses TLS.`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Usage: "serve at `HOST:PORT`", Value: "0.0.0.0:4222", Sources: cli.EnvVars("TROUPE_LISTEN")},
			&cli.StringFlag{Name: "store", Usage: "keep JetStream's data in `FOLDER`", DefaultText: "a temporary one", TakesFile: true, Sources: cli.EnvVars("TROUPE_STORE")},
			&cli.StringFlag{Name: "job", Usage: "print `NAME` as the job's name", Value: "job"},
			&cli.IntFlag{Name: "nodes", Usage: "print `K` as the job's number of processes", Value: 2},
		},
		Action: serve,
	}
}

func serve(ctx context.Context, cmd *cli.Command) (err error) {
	jobenv.WarnOfUnknown(os.Environ())
	if cmd.Args().Present() {
		return usageError(cmd, "unexpected argument %q", cmd.Args().First())
	}
	if cmd.Int("nodes") < 1 {
		return usageError(cmd, "-nodes is %d: want at least 1", cmd.Int("nodes"))
	}
	ctx, stop := signal.NotifyContext(ctx, stopSignals()...)
	defer stop()

	cfg := natsserver.Config{
		Listen:   cmp.Or(cmd.String("listen"), "0.0.0.0:4222"),
		Token:    cmp.Or(natsconn.Getenv("NATS_TOKEN"), rand.Text()),
		StoreDir: strings.TrimSpace(cmd.String("store")),
	}
	if cfg.TLS, err = natsconn.ServerTLSFromEnv(); err != nil {
		return err
	}
	server, err := natsserver.Start(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()

	if cfg.StoreDir == "" {
		fmt.Fprintln(os.Stderr, "troupe: the store is temporary, so durable actors lose their state when this server ends: give -store FOLDER to keep it")
	}

	address, err := url.Parse(server.URL())
	if err != nil {
		return err
	}
	text := "# NATS is serving at " + address.Host + ".\n"
	if isWildcard(address.Hostname()) {
		names := ownNames()
		address.Host = net.JoinHostPort(names[0], address.Port())
		if len(names) > 1 {
			text += fmt.Sprintf("# If the other hosts cannot reach %s, try %s.\n", names[0], strings.Join(names[1:], " or "))
		}
	}
	text += instructions([]variable{
		{"NATS_URL", address.String()},
		{"NATS_TOKEN", cfg.Token},
		{"TROUPE_DIRECT", cmp.Or(natsconn.Getenv("TROUPE_DIRECT"), "1")},
		{"TROUPE_JOB", cmd.String("job")},
		{"TROUPE_NODES", strconv.Itoa(cmd.Int("nodes"))},
	})
	if _, err := fmt.Print(text); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// ownNames returns what other hosts may call this one, the likeliest first. Addresses come before the
// host's name, which only some networks resolve.
func ownNames() []string {
	var names []string
	addresses, _ := net.InterfaceAddrs() // the host's name remains
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
			names = append(names, network.IP.String())
		}
	}
	host, _ := os.Hostname()
	return append(names, cmp.Or(host, "localhost"))
}

type variable struct{ name, value string }

var (
	plainWord = regexp.MustCompile(`^[\w.:/-]+$`)
	// PowerShell also takes typographic quotes for quotes. Doubling any of them makes it text.
	powerShellQuote = regexp.MustCompile("['\u2018-\u201b]")
)

func instructions(variables []variable) string {
	var sh, powerShell []string
	for _, v := range variables {
		word := v.value
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		sh = append(sh, v.name+"="+word)
		powerShell = append(powerShell, fmt.Sprintf("$env:%s='%s'", v.name, powerShellQuote.ReplaceAllString(v.value, "$0$0")))
	}
	return "# Paste one of these on each host, with TROUPE_NODES as the number of hosts, and start your program.\n" +
		"# Programs that are separate jobs, such as a master and its workers, take only the first three variables.\n" +
		"\n# sh\nexport " + strings.Join(sh, " ") + "\n" +
		"\n# PowerShell\n" + strings.Join(powerShell, "; ") + "\n"
}
