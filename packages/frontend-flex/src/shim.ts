import { driverName } from '@hawser/sdk/engine';

/** Where the shim posts its arguments, each ended by a NUL. The number goes up when that, or the reply, changes. */
export const PROTOCOL_PATH = '/v1/call';

/** kubelet watches the driver's folder, and ignores only names that start with a dot. */
export const SOCKET_NAME = '.agent.sock';

/** The shim waits this much longer than the agent, because the agent's timeout error names the stuck step. */
const TIMEOUT_FACTOR = 1.1;

const CAPABILITIES = {
  attach: false,
  fsGroup: true,
  selinuxRelabel: true,
  supportsMetrics: true,
  requiresFSResize: true,
};

/**
 * The script that kubelet runs as the driver. It needs only `sh` and `curl`, since a host may have no Node.js.
 * It forwards a call to the agent unparsed, and answers by itself only what must work while the agent is down.
 */
export function shimScript(backend: string, timeoutMs: number): string {
  const seconds = Math.ceil((timeoutMs * TIMEOUT_FACTOR) / 1000);
  return `#!/bin/sh
# The FlexVolume driver ${driverName(backend, 'flex')}. "hawser serve --flex-dir" installs it, and overwrites any change.

# kubelet parses both outputs together, as one JSON object.
exec 2>/dev/null
agent='The Hawser agent for the ${backend} back end'
fail() { printf '{"status":"Failure","message":"%s"}\\n' "$1"; exit 1; }

case $1 in
  init) echo '${JSON.stringify({ status: 'Success', capabilities: CAPABILITIES })}'; exit 0 ;;
  mount | unmount | expandvolume | expandfs) ;;
  *) echo '{"status":"Not supported"}'; exit 1 ;;
esac

cd -- "\${0%/*}" || fail "The folder of the Hawser driver cannot be entered. Run it as root."
# The arguments hold secrets, so they go through a pipe.
reply=$(printf '%s\\000' "$@" | curl --disable --silent --noproxy '*' --max-time ${seconds} --unix-socket ${SOCKET_NAME} \\
  --header Expect: --data-binary @- http://localhost${PROTOCOL_PATH})

case $?:$reply in
  '0:{"status":"Success"'*) printf '%s\\n' "$reply" ;;
  '0:{"status":"Failure"'*) printf '%s\\n' "$reply"; exit 1 ;;
  7:*) fail "$agent is not running on this node. Start its pod, or hawser serve with --flex-dir." ;;
  28:*) fail "$agent gave no answer within ${seconds} s. Read its log, and restart it if it is stuck." ;;
  127:*) fail "The Hawser driver needs curl on this node, on the PATH of kubelet. Install it." ;;
  *) fail "$agent broke off the call, or its answer made no sense. Read its log. The call is safe to repeat." ;;
esac
`;
}
