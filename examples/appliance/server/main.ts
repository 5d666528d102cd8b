// npm run appliance -- DIR [ADDRESS]
import { startAppliance } from './appliance.js';

const [dir, address] = process.argv.slice(2);
if (dir === undefined) {
  console.error('Give a folder for the volumes, and optionally the IPv4 address to listen on.');
  process.exit(2);
}
const { config } = await startAppliance({ dir, address, port: 8260, iscsiPort: 3260 });
const flags = Object.entries(config)
  .map(([key, value]) => `--set ${key}=${value}`)
  .join(' ');
console.log(`The appliance is serving. In another terminal:\n\n  hawser serve --backend . --store embedded ${flags}`);
