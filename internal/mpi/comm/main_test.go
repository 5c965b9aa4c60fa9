package comm

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	testkit.Parallel(testkit.UnderRace(4, 8))
	goleak.VerifyTestMain(m)
}
