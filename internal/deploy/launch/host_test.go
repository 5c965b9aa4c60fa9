package launch

import (
	"net/netip"
	"testing"
)

func TestTheSystemDoesNotHandOutNodeZerosPort(t *testing.T) {
	const firstEphemeral = 32768 // on Linux; higher elsewhere
	address, err := FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	if at := netip.MustParseAddrPort(address); !at.Addr().IsLoopback() || at.Port() >= firstEphemeral {
		t.Errorf("got %v", at)
	}
}
