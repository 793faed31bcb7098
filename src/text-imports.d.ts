// Files that are compiled into the executable as text.

declare module "*.service" {
  const text: string;
  export default text;
}

declare module "*.conf" {
  const text: string;
  export default text;
}

declare module "*.preset" {
  const text: string;
  export default text;
}

declare module "*.socket" {
  const text: string;
  export default text;
}
