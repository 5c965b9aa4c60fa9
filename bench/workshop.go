package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const launch = "baselines/launch.sh"

// namespaces is needed like a program, and stands for the right to make network namespaces.
const namespaces = "network namespaces"

var errNotInstalled = errors.New("not installed")

// folders has the Go programs; the others are in baselines/.
var folders = map[string]string{
	"ranks":  "ranks",
	"floors": "floors",
	"actors": "actors",
	"growth": "growth",
	"memory": "memory",
	"grids":  "grids",
	"npb":    "../samples/npb",
	"troupe": "../cmd/troupe",
	"mis":    "../samples/mis",
}

// A workshop builds programs, once each, and runs them.
type workshop struct {
	dir   string
	built map[string]error
}

func newWorkshop(dir string) (*workshop, error) {
	if _, err := os.Stat(launch); err != nil {
		return nil, fmt.Errorf("run this in the bench folder, as go -C bench run . does: %w", err)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return &workshop{dir, map[string]error{}}, os.MkdirAll(dir, 0o777)
}

func (w *workshop) build(ctx context.Context, programs []string) error {
	for _, name := range programs {
		err, tried := w.built[name]
		if !tried {
			err = w.compile(ctx, name)
			w.built[name] = err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *workshop) compile(ctx context.Context, name string) error {
	if name == namespaces {
		if _, err := execute(ctx, "unshare", "--net", "ip", "link"); err != nil {
			return fmt.Errorf("%w: %s, which need root (Debian: util-linux, iproute2, openssl)", errNotInstalled, name)
		}
		return nil
	}
	path := filepath.Join(w.dir, name)
	if program, isTest := strings.CutSuffix(name, ".test"); isTest {
		_, err := execute(ctx, "go", "-C", folders[program], "test", "-c", "-o", path)
		return err
	}
	if folder, isGo := folders[name]; isGo {
		_, err := execute(ctx, "go", "-C", folder, "build", "-buildvcs=false", "-o", path)
		return err
	}
	for _, tool := range []string{"mpicc.openmpi", "mpirun.openmpi"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w: %s (Debian: openmpi-bin, libopenmpi-dev)", errNotInstalled, tool)
		}
	}
	args := []string{"-O3", "-march=native", "baselines/" + name + ".c", "-o", path}
	if strings.HasPrefix(name, "petsc_") {
		flags, err := execute(ctx, "pkg-config", "--cflags", "--libs", "PETSc")
		if err != nil {
			return fmt.Errorf("%w: PETSc (Debian: libpetsc-real-dev, pkg-config)", errNotInstalled)
		}
		args = append(args, strings.Fields(flags)...)
	}
	_, err := execute(ctx, "mpicc.openmpi", args...)
	return err
}

// run returns the output of a command, in which built programs go by their names.
func (w *workshop) run(ctx context.Context, command []string) (string, error) {
	command = slices.Clone(command)
	for i, word := range command {
		if _, built := w.built[word]; built {
			command[i] = filepath.Join(w.dir, word)
		}
	}
	return execute(ctx, command[0], command[1:]...)
}

func execute(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	// The user's own settings would change the layout, or aim the load at a real server.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NATS_") || strings.HasPrefix(v, "TROUPE_")
	})
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // a launcher then ends its children
	cmd.WaitDelay = 10 * time.Second
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, errors.Join(err, ctx.Err()), strings.TrimSpace(stderr.String()))
	}
	return string(output), nil
}
