export { translate } from "../isolcpus.ts";
