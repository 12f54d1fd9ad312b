//! A control plane, a Fluss cluster and an operator, lent to one test at a time.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Once, OnceLock},
    thread,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    ControlPlane, Fluss, Operator, RELEASE, Resource,
    fluss::Tuning,
    installation::Installation,
    process::{scratch_directory, tail},
};

/// The Fluss database that holds the tests' tables.
pub const DATABASE: &str = "shop";

/// What is under test.
#[derive(Clone, Copy)]
pub struct Product {
    /// The `tablekeeper` binary.
    pub binary: &'static str,
    /// The checkout, for its CRDs and manifests.
    pub root: &'static str,
    /// Where the logs of failed tests are kept.
    pub logs: &'static str,
}

/// The [`Product`] of the package whose test uses this.
#[macro_export]
macro_rules! product {
    () => {
        $crate::Product {
            binary: env!("CARGO_BIN_EXE_tablekeeper"),
            root: env!("CARGO_MANIFEST_DIR"),
            logs: env!("CARGO_TARGET_TMPDIR"),
        }
    };
}

/// Starts empty but for the chart. When dropped it is handed on to the next test, unless this one
/// failed. Resources are in the default namespace unless they name another.
pub struct TestEnv {
    product: Product,
    /// `None` only while it is dropped.
    servers: Option<Servers>,
    operator: Mutex<Option<Operator>>,
    fluss_reset: Once,
}

struct Servers {
    kubernetes: ControlPlane,
    /// Started for the first test that needs it.
    fluss: OnceLock<Fluss>,
    directory: PathBuf,
    tuning: Tuning,
    installation: Installation,
    is_stock: bool,
}

static IDLE: Mutex<Vec<Servers>> = Mutex::new(Vec::new());

impl TestEnv {
    /// Takes idle servers, or starts new ones. The operator is not started.
    pub fn lease(product: Product) -> Self {
        let idle = IDLE.lock().pop();
        let root = Path::new(product.root);
        let mut servers = idle.unwrap_or_else(|| Servers::start(root, Tuning::ForTests));
        servers.reset(root);
        Self::of(product, servers)
    }

    /// New servers that are set up for load, and are not handed on. The operator logs as shipped.
    pub fn for_load(product: Product) -> Self {
        let mut bed = Self::of(product, Servers::start(Path::new(product.root), Tuning::ForLoad));
        bed.install(&["log.format=json", "log.level=info"]);
        bed
    }

    /// New servers that check ACLs. They are not handed on, so a test may ruin them.
    pub fn with_acls(product: Product) -> Self {
        Self::of(product, Servers::start(Path::new(product.root), Tuning::WithAcls))
    }

    fn of(product: Product, servers: Servers) -> Self {
        Self {
            product,
            servers: Some(servers),
            operator: Mutex::default(),
            fluss_reset: Once::new(),
        }
    }

    fn servers(&self) -> &Servers {
        self.servers.as_ref().expect("a bed has servers")
    }

    /// The control plane.
    pub fn kubernetes(&self) -> &ControlPlane {
        &self.servers().kubernetes
    }

    /// The Fluss cluster.
    pub fn fluss(&self) -> &Fluss {
        let Servers { fluss, directory, tuning, .. } = self.servers();
        let fluss = fluss.get_or_init(|| Fluss::start(directory, *tuning));
        self.fluss_reset.call_once(|| fluss.reset());
        fluss
    }

    /// The test changes the chart's objects or the lease, so the next one needs them anew.
    pub fn will_change_installation(&mut self) {
        self.servers.iter_mut().for_each(|servers| servers.is_stock = false);
    }

    /// Upgrades the chart, with these arguments to `--set`.
    pub fn install(&mut self, values: &[&str]) {
        self.will_change_installation();
        let servers = self.servers.as_mut().expect("a bed has servers");
        servers.installation =
            Installation::install(&servers.kubernetes, Path::new(self.product.root), values);
    }

    /// Starts the bed's own operator.
    pub fn start_operator(&self) {
        *self.operator.lock() = Some(self.another_operator(&[]));
    }

    /// Ends the bed's own operator with SIGKILL.
    pub fn kill_operator(&self) {
        self.operator.lock().take().expect("a running operator");
    }

    /// Starts an operator that belongs to the caller, and waits until it is ready.
    pub fn another_operator(&self, flags: &[&str]) -> Operator {
        let mut operator = self.launch_operator(flags);
        operator.wait_saying("ok");
        operator
    }

    /// Starts the Deployment's container, with more flags. Unless they give another identity, it is
    /// the same pod as every other, and takes the lease at once.
    pub fn launch_operator(&self, flags: &[&str]) -> Operator {
        let mut command =
            self.servers().installation.command(self.product.binary, self.kubernetes());
        command.args(flags);
        Operator::start(command, self.operator_log())
    }

    /// Where every operator of this test logs.
    pub fn operator_log(&self) -> PathBuf {
        self.servers().directory.join("operator.log")
    }

    /// `kubectl apply` of one of Tablekeeper's resources. `name` may be "namespace/name".
    pub fn try_apply(&self, kind: &str, name: &str, spec: &Value) -> Result<Resource, String> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let manifest = json!({
            "apiVersion": "tablekeeper.dev/v1alpha1",
            "kind": kind,
            "metadata": {"namespace": namespace, "name": name},
            "spec": spec,
        });
        self.kubernetes().try_apply(&manifest.to_string())?;
        Ok(self.kubernetes().resource(kind, namespace, name))
    }

    /// As [`Self::try_apply`], which must succeed.
    #[track_caller]
    pub fn apply(&self, kind: &str, name: &str, spec: &Value) -> Resource {
        self.try_apply(kind, name, spec).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Applies an AlterJob for the Table `orders`.
    #[track_caller]
    pub fn job(&self, name: &str, changes: Value) -> Resource {
        self.apply("AlterJob", name, &json!({"tableRef": {"name": "orders"}, "changes": changes}))
    }

    fn report_failure(&self) {
        let Servers { kubernetes, directory, .. } = self.servers();
        let name = thread::current().name().unwrap_or("test").replace("::", "-");
        let kept = Path::new(self.product.logs).join(name);
        fs::remove_dir_all(&kept).ok();
        fs::create_dir_all(&kept).ok();
        let files = fs::read_dir(directory).into_iter().flatten().flatten();
        for log in files.filter(|file| file.path().extension().is_some_and(|end| end == "log")) {
            fs::copy(log.path(), kept.join(log.file_name())).ok();
        }
        let get = |format| {
            let listed = kubernetes.try_kubectl(&["get", "tablekeeper", "-A", "-o", format]);
            listed.unwrap_or_else(|error| error)
        };
        fs::write(kept.join("resources.yaml"), get("yaml")).ok();
        let log = tail(&self.operator_log(), 25);
        let listed = Vec::from_iter(get("wide").lines().take(50).map(String::from)).join("\n");
        eprintln!("{log}\n\n{listed}\nThe logs are in {}", kept.display());
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        self.operator.lock().take();
        if thread::panicking() {
            self.report_failure();
        } else {
            IDLE.lock().extend(self.servers.take().filter(|it| it.tuning == Tuning::ForTests));
        }
    }
}

impl Servers {
    fn start(root: &Path, tuning: Tuning) -> Self {
        let directory = scratch_directory();
        let kubernetes = ControlPlane::start(&directory);
        let installation = Installation::install(&kubernetes, root, &[]);
        Self { kubernetes, fluss: OnceLock::new(), directory, tuning, installation, is_stock: true }
    }

    fn reset(&mut self, root: &Path) {
        if !std::mem::replace(&mut self.is_stock, true) {
            // Helm would keep a grant that it did not make.
            let ours = format!("--selector=app.kubernetes.io/instance={RELEASE}");
            self.kubernetes.kubectl(&["delete", "clusterrolebindings", &ours]);
            self.installation = Installation::install(&self.kubernetes, root, &[]);
        }
        for kind in ["AlterJob", "Table", "Engine"] {
            self.kubernetes.remove_all(kind);
        }
        self.kubernetes.remove_events();

        fs::remove_file(self.directory.join("operator.log")).ok();
    }
}
