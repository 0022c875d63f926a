package router

// Notes are the keys that one proxy wrote while they were moving, or while
// their node was ejected.
type Notes struct {
	// Keys were written since the notes were last taken.
	Keys []NotedKey `json:"keys,omitempty"`
	// Lost means that Keys may lack some: the notes overflowed, or a command
	// such as a flush wrote keys without naming them.
	Lost bool `json:"lost,omitempty"`
}

// NotedKey is a key that a proxy wrote.
type NotedKey struct {
	Key      []byte `json:"key"`
	Database int    `json:"database,omitempty"`
	// Unsure means that the write failed after it was sent, and may yet land.
	Unsure bool `json:"unsure,omitempty"`
}

// NodeStatus is what one proxy knows of one server.
type NodeStatus struct {
	Addr string `json:"addr"`
	Up   bool   `json:"up"`
	// Error says why the server is down.
	Error string `json:"error,omitempty"`
}
