package topology_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A logLines takes one line, and drops the rest.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestAFailedJobNamesTheRankThatIgnoresItsContext(t *testing.T) {
	logged, errNoInput := make(logLines, 1), errors.New("no input")
	s := newStage(t, 1, func(cfg *natsbus.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	})
	var line string
	err := topology.Run(t.Context(), s.System(0), 2, func(_ context.Context, world *topology.Comm) error {
		if world.Rank() == 1 {
			return errNoInput
		}
		line = <-logged
		return nil
	})
	if !errors.Is(err, errNoInput) {
		t.Errorf("Run returned %v", err)
	}
	for _, want := range []string{"no input", `running="rank 0"`, "at=heedless_test.go:"} {
		if !strings.Contains(line, want) {
			t.Errorf("the log has %q, without %q", line, want)
		}
	}
}
