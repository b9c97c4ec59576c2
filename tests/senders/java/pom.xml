<?xml version="1.0" encoding="UTF-8"?>
<!-- Maven only fetches jars for this sender. ../build compiles it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.cliffless</groupId>
  <artifactId>java-sender</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>io.javalin</groupId>
      <artifactId>javalin</artifactId>
      <version>6.7.0</version>
    </dependency>
    <dependency>
      <groupId>ch.qos.logback</groupId>
      <artifactId>logback-classic</artifactId>
      <version>1.5.38</version>
    </dependency>
    <dependency>
      <groupId>io.opentelemetry.instrumentation</groupId>
      <artifactId>opentelemetry-instrumentation-annotations</artifactId>
      <version>2.34.0</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <stripVersion>true</stripVersion>
          <outputDirectory>lib</outputDirectory>
          <artifactItems>
            <artifactItem>
              <groupId>io.opentelemetry.javaagent</groupId>
              <artifactId>opentelemetry-javaagent</artifactId>
              <version>2.34.0</version>
              <outputDirectory>tools</outputDirectory>
            </artifactItem>
            <artifactItem>
              <!-- Later versions need Java 21. -->
              <groupId>com.google.googlejavaformat</groupId>
              <artifactId>google-java-format</artifactId>
              <version>1.28.0</version>
              <classifier>all-deps</classifier>
              <outputDirectory>tools</outputDirectory>
            </artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
