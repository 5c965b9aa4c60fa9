package comm

import "github.com/troupe/troupe/natsbus"

// Intercept puts a handler between the bus and the host.
func (h *Host) Intercept(handler natsbus.Handler) (err error) {
	h.unlisten()
	h.unlisten, err = h.bus.Listen("", handler)
	return err
}
