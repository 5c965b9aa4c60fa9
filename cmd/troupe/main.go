// Troupe starts a program's nodes, on this host or through ssh or Slurm, serves NATS for nodes that
// are started some other way, and looks inside running programs and what they store.
//
//	troupe run -nodes 2 ./hello
//	troupe run -hostfile hosts -ranks 64 ./solver input.dat
//	troupe serve
//	troupe why
//
// "troupe help" lists the commands, and docs/hosts.md and docs/debugging.md explain them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/deploy/launch"
)

func main() {
	err := newApp().Run(context.Background(), os.Args)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "troupe:", err)
	os.Exit(exitStatus(err))
}

func exitStatus(err error) int {
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		return exit.Status
	}
	return 1
}

func newApp() *cli.Command {
	app := &cli.Command{
		Name:                  "troupe",
		Usage:                 "run parallel Go programs on one host or many, and see inside them",
		Version:               version(),
		Commands:              []*cli.Command{runCommand(), serveCommand(), psCommand(), whyCommand(), traceCommand(), webCommand(), storeCommand(), keysCommand(), versionCommand()},
		EnableShellCompletion: true,
		ConfigureShellCompletionCommand: func(cmd *cli.Command) {
			cmd.Hidden = false
			cmd.Usage = "print a completion script for bash, zsh, fish or pwsh"
		},
		Action: func(_ context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return usageError(cmd, "there is no command %q", cmd.Args().First())
			}
			return cli.ShowRootCommandHelp(cmd)
		},
		OnUsageError:   onUsageError,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // main reports, and exits
	}
	for _, cmd := range app.Commands {
		cmd.OnUsageError = onUsageError
	}
	return app
}

func onUsageError(_ context.Context, cmd *cli.Command, err error, _ bool) error {
	return usageError(cmd, "%v", err)
}

// usageError makes the command exit with status 2, as package flag does.
func usageError(cmd *cli.Command, format string, args ...any) error {
	return &launch.ExitError{Status: 2, Reason: fmt.Sprintf(format, args...) + fmt.Sprintf(" (see \"%s -help\")", cmd.FullName())}
}
