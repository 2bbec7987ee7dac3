"""The Socket.IO protocol of Udacity's simulator."""
