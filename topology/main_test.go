package topology_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	testkit.Parallel(testkit.UnderRace(6, 16))
	goleak.VerifyTestMain(m)
}
