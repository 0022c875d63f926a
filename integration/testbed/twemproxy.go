package testbed

// StartTwemproxy runs nutcracker on the text of a nutcracker.yml, and waits
// until its pools listen.
func (h Host) StartTwemproxy(t T, config string) *Process {
	t.Helper()
	// At its default verbosity it spends time logging every connection. Debian's build
	// logs to a folder that only an installed package has.
	p := h.NewProcess(t, "Twemproxy", Program(t, "nutcracker"), "--verbose=0", "--output=/dev/stderr",
		"--conf-file=nutcracker.yml", "--stats-addr=127.0.0.1", "--stats-port="+Port(FreeAddr(t)))
	p.WriteFile("nutcracker.yml", config)
	p.Launch()
	for _, addr := range listenAddrs(t, config) {
		p.Await("to listen", func() error {
			conn, err := h.dial(addr)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	return p
}
