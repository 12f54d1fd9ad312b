//! A loopback listener with a thread for each connection, all of which end with it.

use std::{
    collections::BTreeMap,
    io,
    net::{Shutdown, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use crate::process::listen;

pub struct Listener {
    pub port: u16,
    open: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    connections: BTreeMap<usize, TcpStream>,
    is_closed: bool,
}

impl Listener {
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let (listener, port) = listen();
        let open = Arc::<Mutex<Open>>::default();
        let this = Self { port, open: open.clone() };
        thread::spawn(move || {
            for (id, stream) in listener.incoming().flatten().enumerate() {
                let mut state = open.lock();
                let open = open.clone();
                let serve = serve.clone();
                if state.is_closed {
                    return;
                }
                state.connections.extend(stream.try_clone().map(|copy| (id, copy)));
                thread::spawn(move || {
                    stream.set_nodelay(true).and_then(|()| serve(stream)).ok();
                    open.lock().connections.remove(&id);
                });
            }
        });
        this
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        for connection in self.open.lock().connections.values() {
            connection.shutdown(Shutdown::Both).ok();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.open.lock().is_closed = true;
        self.cut();
        // This connection wakes the thread that accepts.
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}
