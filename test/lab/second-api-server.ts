import { type KubeLab, eventually } from './labs.js';
import { freeze } from './processes.js';

const PORT = 6443;
const NAME = 'second-api';

/** Starts another API server on the same etcd. `node1` and its pods then get that one, as if a balancer had chosen it. */
export async function startSecondApiServer(kube: KubeLab) {
  const onCp = (script: string) => kube.on('cp', ['bash', '-ec', script]);
  await onCp(`
    first=$(pidof -s kube-apiserver); mapfile -d '' command </proc/$first/cmdline; cd -P /proc/$first/cwd
    ln -s "$(command -v kube-apiserver)" /var/lib/${NAME}
    setsid -f /var/lib/${NAME} "\${command[@]:1}" --secure-port ${PORT} --endpoint-reconciler-type none </dev/null &>/var/log/${NAME}.log`);
  await eventually(() => kube.kubectl(`--server=https://10.77.0.1:${PORT}`, 'get', '--raw', '/readyz'), 90_000, 1000);
  await onCp(
    `iptables -w -t nat -A PREROUTING -s 10.77.0.11,10.78.1.0/24 -p tcp --dport 443 -j DNAT --to 10.77.0.1:${PORT}`,
  );
  await kube.restart('node1', 'kubelet');

  const drop = (action: string) =>
    onCp(
      `iptables -w ${action} INPUT -p tcp --dport ${PORT} -j DROP; iptables -w ${action} OUTPUT -p tcp --sport ${PORT} -j DROP`,
    );
  /** Each fault returns its repair. */
  return {
    pause: () => freeze(kube, 'cp', NAME),
    cutOff: () => drop('-A').then(() => () => drop('-D')),
  };
}
