package router

// Outlook is the bytes that a server holds now, just before a move's sweep and
// after it, if it evicts nothing.
type Outlook struct {
	Bytes int64 `json:"bytes"`
	Peak  int64 `json:"peak"`
	After int64 `json:"after"`
	// Limit is 0 if it has none.
	Limit int64 `json:"limit"`
	// Short means that it has no room for what it would be given.
	Short bool `json:"short,omitempty"`
}
