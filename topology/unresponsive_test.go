package topology_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestAFailedJobNamesTheRankThatIgnoresItsContext(t *testing.T) {
	errNoInput := errors.New("no input")
	log, logged := testkit.FirstWarning()
	s := newStage(t, 1, func(cfg *natsbus.Config) { cfg.Logger = log })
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
	for _, want := range []string{"no input", `running="rank 0"`, "at=unresponsive_test.go:"} {
		if !strings.Contains(line, want) {
			t.Errorf("the log has %q, without %q", line, want)
		}
	}
}
